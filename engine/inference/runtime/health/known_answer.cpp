#include "engine/inference/runtime/health/known_answer.h"

#include <algorithm>

#include "engine/base/hash.h"

namespace lockstep {
namespace {

constexpr int kKnownInputs = 512;
constexpr int kKnownHeadSize = 64;
constexpr int kKnownOutputs = 4096;  // Work for every multiprocessor of a GPU.

}  // namespace

WorkLimits KnownAnswer::needs() {
  return {.query_heads = 1, .head_size = kKnownHeadSize, .gemm_elements = int64_t{kPageTokens} * kKnownOutputs};
}

KnownAnswer::KnownAnswer(Backend& backend, const WorkLimits& limits)
    : backend_(backend),
      rows_(std::min({kPageTokens, limits.rows, limits.context})),
      hidden_(random(DType::Float32, rows_, kKnownInputs)),
      norm_{NormKind::Layer, 1e-5F, random(DType::Float32, 1, kKnownInputs)},
      normed_(random(limits.type, rows_, kKnownInputs)),
      to_qkv_{.weight = {random(limits.type, 3 * kKnownHeadSize, kKnownInputs)}},
      qkv_(random(DType::Float32, rows_, 3 * kKnownHeadSize)),
      attention_{.query_heads = {0, 1},
                 .kv_heads = {0, 1},
                 .head_size = kKnownHeadSize,
                 .cache = backend.allocate(page_bytes(1, kKnownHeadSize, limits.type))},
      head_(random(limits.type, rows_, kKnownHeadSize)),
      to_result_{.weight = {random(limits.type, kKnownOutputs, kKnownHeadSize)}, .activation = Activation::Silu},
      result_(random(DType::Float32, rows_, kKnownOutputs)) {}

MatrixView KnownAnswer::random(DType type, int rows, int columns) {
  const MatrixView matrix{backend_.allocate(int64_t{rows} * columns * size_of(type)), type, rows, columns, columns};
  backend_.fill_random(matrix, mix64(++key_), 0, 0, 0.25F);
  return matrix;
}

uint64_t KnownAnswer::compute() {
  const Batch batch{.step = -1, .chunks = {{0, std::vector<TokenId>(rows_), {0}}}};
  backend_.run(batch, [&](Operations& ops, Communicator& /*comm*/) {
    ops.normalize(normed_, hidden_, norm_);
    ops.linear(qkv_, normed_, to_qkv_);
    ops.attention(head_, qkv_, attention_);
    ops.linear(result_, head_, to_result_);
  });
  return backend_.hash(result_.data, rows_ * result_.stride_bytes());
}

}  // namespace lockstep
