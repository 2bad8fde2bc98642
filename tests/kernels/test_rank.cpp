#include "tests/kernels/test_rank.h"

#include <algorithm>
#include <chrono>

#include <hwy/targets.h>

#include "engine/base/error.h"

namespace lockstep::test {
namespace {

constexpr std::byte kGuard{0x7B};  // A huge number in every type.

}  // namespace

void for_each_variant(const std::function<void(int threads)>& check) {
  if (!on_cpu()) return check(1);
  const int64_t supported = hwy::SupportedTargets();
  for (const int64_t target : {HWY_AVX2, HWY_AVX3, HWY_NEON}) {
    if ((supported & target) == 0) continue;
    hwy::SetSupportedTargetsForTest(target);
    for (const int threads : {1, 5}) {
      SCOPED_TRACE(fmt::format("{} with {} threads", hwy::TargetName(target), threads));
      check(threads);
    }
    hwy::SetSupportedTargetsForTest(0);
  }
}

Batch batch_of(const std::vector<int>& lengths, int bucket) {
  Batch batch{.bucket = bucket};
  int32_t next_page = 0;
  for (const int length : lengths) {
    SequenceChunk& chunk = batch.chunks.emplace_back(SequenceChunk{.tokens = std::vector<TokenId>(length)});
    for (int position = 0; position < length; position += kPageTokens) chunk.pages.push_back(next_page++);
  }
  return batch;
}

void MemoryRendezvous::publish(const std::string& key, const std::string& value) {
  const std::scoped_lock lock(mutex_);
  EXPECT_TRUE(values_.emplace(key, value).second) << key << " was published twice";
  published_.notify_all();
}

std::string MemoryRendezvous::await(const std::string& key) {
  std::unique_lock lock(mutex_);
  if (!published_.wait_for(lock, std::chrono::minutes(2), [&] { return values_.contains(key); })) {
    throw environment_error("Nobody published {}.", key);
  }
  return values_[key];
}

BackendSetup setup_for(DType type, int threads) {
  return {.limits = {.type = type,
                     .rows = 300,
                     .sequences = 8,
                     .context = 300,
                     .query_heads = 1,
                     .head_size = 16,
                     .vocabulary = 1000,
                     .gemm_elements = int64_t{300} * 1024,
                     .stage_bytes = 300 * transfer_row_bytes(128)},
          .threads = threads};
}

TestRank::TestRank(BackendSetup setup) : setup_(std::move(setup)), backend_(make_test_backend(setup_, recorder)) {}

MatrixView TestRank::output(int rows, int columns, DType type) {
  MatrixView view{nullptr, type, rows, columns,
                  round_up(columns, kTile) + int{sizeof(ChecksumTrailer)} / size_of(type)};
  view.data = backend_->allocate((rows + 1) * view.stride_bytes());
  return wiped(view, rows);
}

MatrixView TestRank::wiped(MatrixView view, int rows) {
  const std::vector<std::byte> guards((rows + 1) * view.stride_bytes(), kGuard);
  backend_->upload(view.data, guards.data(), std::ssize(guards));
  return view.first_rows(rows);
}

Values TestRank::collect(MatrixView view) {
  const std::vector<std::byte> bytes = read_bytes(*backend_, view.first_rows(view.rows + 1));
  for (int row = 0; row <= view.rows; ++row) {
    const auto start = bytes.begin() + row * view.stride_bytes();
    const auto end = start + view.stride_bytes();
    const auto changed = std::find_if(start + (row < view.rows ? view.columns * size_of(view.type) : 0), end,
                                      [](std::byte byte) { return byte != kGuard; });
    if (changed != end) {
      ADD_FAILURE() << fmt::format("[{}][{}] was written, outside a matrix of {} x {}", row,
                                   (changed - start) / size_of(view.type), view.rows, view.columns);
      break;
    }
  }
  return read(view);
}

void TestRank::join(Rendezvous& rendezvous) {
  backend_->join(rendezvous, links_.emplace(setup_, LinkAccess{.key = "a key"}, rendezvous, *backend_));
}

std::vector<Record> TestRank::run(const Batch& batch, const std::vector<Site>& sites, const Forward& forward) {
  std::vector<Record> records;
  records.reserve(sites.size());
  for (const Site site : sites) records.push_back({.collective = next_collective++, .step = batch.step, .site = site});
  recorder.announce(records);
  backend_->run(batch, forward);
  for (int index = 0; index < std::ssize(records); ++index) records[index] = recorder.announced(index);
  return records;
}

void TestRank::run(const Batch& batch, const std::function<void(Operations&)>& forward) {
  run(batch, {}, [&](Operations& operations, Communicator& /*communicator*/) { forward(operations); });
}

Values TestRank::run_linear(MatrixView in, const Linear& linear, DType out_type) {
  const MatrixView out = output(in.rows, linear.weight.outputs(), out_type);
  run(batch_of({in.rows}), [&](Operations& operations) { operations.linear(out, in, linear); });
  return collect(out);
}

}  // namespace lockstep::test
