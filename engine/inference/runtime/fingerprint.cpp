#include "engine/inference/runtime/fingerprint.h"

#include <algorithm>
#include <vector>

#include "engine/base/hash.h"

namespace lockstep {

uint64_t numeric_fingerprint(Backend& backend, const WorkLimits& limits) {
  constexpr int kWidth = 512;
  constexpr int kHeadSize = 64;
  const int rows = std::min({kPageTokens, limits.rows, limits.context});
  uint64_t key = 0;
  const auto random = [&](DType type, int height, int width) {
    const MatrixView matrix{backend.allocate(int64_t{height} * width * size_of(type)), type, height, width, width};
    backend.fill_random(matrix, mix64(++key), 0, 0, 0.25F);
    return matrix;
  };

  const MatrixView hidden = random(DType::Float32, rows, kWidth);
  const Norm norm{NormKind::Layer, 1e-5F, random(DType::Float32, 1, kWidth)};
  const MatrixView normed = random(limits.type, rows, kWidth);
  const Linear to_qkv{.weight = {random(limits.type, 3 * kHeadSize, kWidth)}};
  const MatrixView qkv = random(DType::Float32, rows, 3 * kHeadSize);
  const Attention attention{.query_heads = {0, 1},
                            .kv_heads = {0, 1},
                            .head_size = kHeadSize,
                            .cache = backend.allocate(page_bytes(1, kHeadSize, limits.type))};
  const MatrixView head = random(limits.type, rows, kHeadSize);
  const Linear to_result{.weight = {random(limits.type, kWidth, kHeadSize)}, .activation = Activation::Silu};

  const Batch batch{.step = -1, .chunks = {{0, std::vector<TokenId>(rows), {0}}}};
  backend.run(batch, [&](Operations& ops, Communicator& /*comm*/) {
    ops.normalize(normed, hidden, norm);
    ops.linear(qkv, normed, to_qkv);
    ops.attention(head, qkv, attention);
    ops.linear(hidden, head, to_result);
  });

  std::vector<uint32_t> bits(static_cast<size_t>(rows) * kWidth);
  backend.download(bits.data(), hidden.data, rows * hidden.stride_bytes());
  uint64_t fingerprint = 0;
  for (const uint32_t word : bits) fingerprint = hash_combine(fingerprint, word);
  return fingerprint;
}

}  // namespace lockstep
