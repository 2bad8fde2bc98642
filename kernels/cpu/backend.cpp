#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <numeric>

#include <xxhash.h>

#include "engine/inference/backend/random_weight.h"
#include "kernels/cpu/block.h"
#include "kernels/cpu/comm/communicator.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/gemm/packed_tile.h"
#include "kernels/cpu/operations.h"
#include "kernels/cpu/rows.h"

namespace lockstep::cpu {
namespace {

void copy_bytes(void* target, const void* source, int64_t bytes) {
  if (bytes > 0) std::memcpy(target, source, bytes);
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(BackendSetup setup, Recorder& recorder)
      : setup_(std::move(setup)),
        kernels_(best_kernels()),
        pool_(setup_.threads),
        operations_(kernels_, pool_),
        communicator_(setup_, recorder, kernels_, pool_, operations_) {}

  void* allocate(int64_t bytes) override { return blocks_.emplace_back(bytes).data(); }
  void* allocate_host(int64_t bytes) override { return allocate(bytes); }
  bool uses_host_memory() const override { return true; }
  void upload(void* target, const void* source, int64_t bytes) override { copy_bytes(target, source, bytes); }
  void download(void* target, const void* source, int64_t bytes) override { copy_bytes(target, source, bytes); }
  void upload_packed(MatrixView target, const QuantisedRows& rows) override { pack(target, rows); }

  void fill_random(MatrixView out, uint64_t key, int first_row, float centre, float spread) override {
    pool_.for_each(out.rows, kInspectionCost * out.rows * out.columns, [&](int row, int /*thread*/) {
      constexpr int kChunk = 256;
      std::array<float, kChunk> values;
      for (int first = 0; first < out.columns; first += kChunk) {
        const int count = std::min(kChunk, out.columns - first);
        for (int i = 0; i < count; ++i) values[i] = random_weight(key, first_row + row, first + i, centre, spread);
        kernels_.narrow(values.data(), out.row(row) + int64_t{first} * size_of(out.type), out.type, count);
      }
    });
  }

  uint64_t hash(const void* memory, int64_t bytes) override {
    constexpr int64_t kPartBytes = int64_t{256} << 10;
    std::vector<uint64_t> parts(ceil_div(bytes, kPartBytes));
    pool_.for_each(static_cast<int>(parts.size()), bytes / 8, [&](int part, int /*thread*/) {
      const int64_t first = part * kPartBytes;
      parts[part] = XXH3_64bits(static_cast<const std::byte*>(memory) + first, std::min(kPartBytes, bytes - first));
    });
    return std::accumulate(parts.begin(), parts.end(), uint64_t{0}, hash_combine);
  }

  // There is one algorithm, and it reads weights as they lie.
  void prepare(const Linear& /*linear*/, int /*max_rows*/) override {}

  void join(Rendezvous& /*rendezvous*/, Links& links) override { communicator_.join(links); }

  void run(const Batch& batch, const std::function<void(Operations&, Communicator&)>& forward) override {
    operations_.begin_step(batch);
    communicator_.begin_step(batch);
    forward(operations_, communicator_);
    operations_.end_step();
  }

  std::vector<LogitSummary> logit_summaries() override { return operations_.logit_summaries(); }

  std::vector<ChosenToken> choose_tokens(MatrixView logits, std::span<const TokenChoice> choices) override {
    std::vector<ChosenToken> chosen(choices.size());
    const int count = static_cast<int>(choices.size());
    pool_.for_each(count, kInspectionCost * count * logits.columns, [&](int index, int /*thread*/) {
      const TokenChoice& choice = choices[index];
      const std::span<const float> row(floats(logits, choice.row), logits.columns);
      const TokenId token = choose_token(row, *choice.sampling, choice.edits, choice.draw);
      chosen[index] = {token, row[token]};
    });
    return chosen;
  }

  std::vector<std::vector<ChosenToken>> top_logits(MatrixView logits, std::span<const int> rows, int count) override {
    std::vector<std::vector<ChosenToken>> tops(rows.size());
    const int tasks = static_cast<int>(rows.size());
    pool_.for_each(tasks, kInspectionCost * tasks * logits.columns, [&](int index, int /*thread*/) {
      tops[index] = lockstep::top_logits(std::span<const float>(floats(logits, rows[index]), logits.columns), count);
    });
    return tops;
  }

  DeviceSpeed measure_speed() override {
    constexpr int64_t kPieceBytes = int64_t{4} << 20;
    constexpr int kPieces = 128;  // Beyond the largest caches.
    constexpr int64_t kBytes = kPieces * kPieceBytes;
    const Block source(kBytes);
    const Block target(kBytes);
    std::memset(source.data(), 1, kBytes);
    std::chrono::duration<double> best = std::chrono::duration<double>::max();
    for (int round = 0; round < 4; ++round) {
      const auto start = std::chrono::steady_clock::now();
      pool_.for_each(kPieces, kBytes, [&](int piece, int /*thread*/) {
        copy_bytes(target.data() + piece * kPieceBytes, source.data() + piece * kPieceBytes, kPieceBytes);
      });
      best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
    }
    return {.copy_bytes_per_second = 2.0 * kBytes / best.count()};
  }

 private:
  BackendSetup setup_;
  const Kernels& kernels_;
  std::vector<Block> blocks_;
  ThreadPool pool_;
  CpuOperations operations_;
  CpuCommunicator communicator_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const BackendSetup& setup, Recorder& recorder) {
  return std::make_unique<CpuBackend>(setup, recorder);
}

}  // namespace lockstep::cpu
