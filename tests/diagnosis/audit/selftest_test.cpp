#include "engine/diagnosis/selftest/selftest.h"

#include <map>
#include <utility>

#include <gmock/gmock.h>

#include "tests/support/device.h"
#include "tests/support/wrapped_backend.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

/// A device that, in steps of a certain kind, gets a bit of each result's first element wrong.
class FaultyBackend final : public test::WrappedBackend {
 public:
  using Condition = std::function<bool(const Batch&)>;

  FaultyBackend(std::unique_ptr<Backend> inner, Condition errs, int byte)
      : WrappedBackend(std::move(inner)), errs_(std::move(errs)), byte_(byte) {}

  void run(const Batch& batch, const std::function<void(Operations&, Communicator&)>& forward) override {
    WrappedBackend::run(batch, forward);
    spoils_ = errs_(batch);
  }

  void download(void* target, const void* source, int64_t bytes) override {
    WrappedBackend::download(target, source, bytes);
    if (std::exchange(spoils_, false)) static_cast<std::byte*>(target)[byte_] ^= std::byte{1};
  }

 private:
  Condition errs_;
  int byte_;
  bool spoils_ = false;
};

std::map<std::string, std::string> failures(DType type, const FaultyBackend::Condition& errs, int byte) {
  std::map<std::string, std::string> found;
  const auto make_backend = [&](const WorkLimits& limits, Recorder& recorder) {
    return std::make_unique<FaultyBackend>(test::make_test_backend({.limits = limits}, recorder), errs, byte);
  };
  selftest::check_kernels(make_backend, test::test_device(), type, [&](const selftest::Check& check) {
    if (check.failure) found[check.name] = *check.failure;
  });
  return found;
}

TEST(Selftest, OneWrongBitInADraftFailsOnlyTheChecksOfDrafts) {
  EXPECT_THAT(
      failures(
          DType::BFloat16, [](const Batch& batch) { return batch.chained; }, 0),
      testing::ElementsAre(testing::Pair(HasSubstr("drafts"), HasSubstr("states of 128 × 128, step 4: 1 of")),
                           testing::Pair(HasSubstr("drafts"), HasSubstr("heads of 64, tokens 251 to 258: 1 of"))));
}

TEST(Selftest, AWrongExponentFailsAgainstTheReference) {
  const auto found = failures(DType::Float32, [](const Batch&) { return true; }, 3);
  for (const char* name : {"norms match", "products match", "quantised weights match", "attention matches",
                           "experts match", "DeltaNet matches"}) {
    EXPECT_THAT(found, testing::Contains(testing::Pair(HasSubstr(name), HasSubstr("[0][0] is "))));
  }
}

}  // namespace
}  // namespace lockstep
