#include "engine/inference/runtime/health/scrubber.h"

#include <gtest/gtest.h>

#include "tests/support/device.h"
#include "tests/support/wrapped_backend.h"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

/// Real kernels, on a clock that only hashing and the test advance.
class TimedBackend final : public WrappedBackend {
 public:
  using WrappedBackend::WrappedBackend;

  uint64_t hash(const void* memory, int64_t bytes) override {
    const auto time = std::chrono::ceil<std::chrono::nanoseconds>(1s * static_cast<double>(bytes) / bytes_per_second);
    now += time;
    hashing += time;
    // The known answer is the only thing that is hashed as a whole block of this size.
    return WrappedBackend::hash(memory, bytes) + (miscomputes && bytes == 16 * 4096 * 4 ? 1 : 0);
  }

  Scrubber::Clock::time_point now;
  Scrubber::Clock::duration hashing{};
  double bytes_per_second = 1e12;
  bool miscomputes = false;
};

class Scrubbing : public testing::Test {
 protected:
  /// With more bytes than a round reads at its least speed.
  Scrubbing() {
    for (const int64_t bytes : {int64_t{256}, (int64_t{130} << 20) + 256, int64_t{1} << 20}) {
      auto* memory =
          static_cast<std::byte*>(regions.size() < 2 ? backend.allocate(bytes) : backend.allocate_host(bytes));
      regions.push_back({fmt::format("tensor {}", regions.size()), Site::end_of_layer(1), {memory, memory + bytes}});
    }
  }

  static WorkLimits limits() {
    WorkLimits all{.type = DType::BFloat16, .rows = 16, .sequences = 1, .context = 16, .vocabulary = kTile};
    all.include(KnownAnswer::needs());
    return all;
  }

  Scrubber start() {
    return {backend, limits(), regions, [this] { return backend.now; }};
  }

  void flip(std::byte& place) {
    std::byte value{};
    backend.download(&value, &place, 1);
    value ^= std::byte{1};
    backend.upload(&place, &value, 1);
  }

  std::optional<Decay> run_for(Scrubber& scrubber, Scrubber::Clock::duration time, bool is_busy) {
    for (const auto end = backend.now + time; scrubber.next_turn() <= end;) {
      backend.now = std::max(backend.now, scrubber.next_turn());
      if (std::optional<Decay> decay = scrubber.take_turn(steps += is_busy ? 1 : 0)) return decay;
    }
    return std::nullopt;
  }

  Recorder recorder;
  TimedBackend backend{make_test_backend({.limits = limits(), .threads = 2}, recorder)};
  std::vector<WeightRegion> regions;
  int64_t steps = 0;
};

TEST_F(Scrubbing, FindsOneWrongBitAnywhereWithinARoundAndSaysSinceWhen) {
  for (const WeightRegion& region : regions) {
    for (std::byte* place : {&region.memory.front(), &region.memory.back()}) {
      steps = 0;
      Scrubber scrubber = start();
      ASSERT_FALSE(run_for(scrubber, Scrubber::kRound + 5s, true));
      const int64_t first_wrong_step = steps;
      const auto flipped = backend.now;
      flip(*place);
      const Decay decay = run_for(scrubber, Scrubber::kRound + 1s, true).value();
      EXPECT_EQ(decay.tensor, region.name);
      EXPECT_EQ(decay.site, region.feeds);
      EXPECT_TRUE(0 < decay.first_step && decay.first_step <= first_wrong_step) << decay.first_step;
      EXPECT_EQ(decay.last_step, steps - 1);
      EXPECT_GE(decay.seconds * 1s, backend.now - flipped);
      EXPECT_LE(decay.seconds * 1s, Scrubber::kRound + 1s);
    }
  }
}

TEST_F(Scrubbing, FindsAKernelThatHasGoneWrong) {
  Scrubber scrubber = start();
  ASSERT_FALSE(run_for(scrubber, 5s, false));
  backend.miscomputes = true;
  const Decay decay = run_for(scrubber, Scrubber::kKnownAnswerInterval + 1s, false).value();
  EXPECT_EQ(decay.tensor, "");
  EXPECT_GT(decay.first_step, decay.last_step) << "No step has run.";
}

TEST_F(Scrubbing, TakesUnderAHundredthOfABusyDeviceAndAllItNeedsOfAnIdleOne) {
  backend.bytes_per_second = 100e6;  // A round would take 4% of the time.
  Scrubber scrubber = start();
  backend.hashing = {};
  ASSERT_FALSE(run_for(scrubber, 400s, true));
  EXPECT_GT(backend.hashing, 2s);
  EXPECT_LT(backend.hashing, 4s);
  flip(regions[1].memory.back());
  EXPECT_TRUE(run_for(scrubber, Scrubber::kRound + 1s, false));
}

}  // namespace
}  // namespace lockstep::test
