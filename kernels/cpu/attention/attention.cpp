#include "kernels/cpu/attention/attention.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cpu/rows.h"

namespace lockstep::cpu {
namespace {

CachedHead cached_head(const Attention& attention, const SequenceChunk& chunk, int local_head, DType type) {
  return {static_cast<std::byte*>(attention.cache) + page_bytes(local_head, attention.head_size, type),
          page_bytes(attention.kv_heads.size(), attention.head_size, type), chunk.pages.data(), type,
          attention.head_size};
}

/// Room for a head in any type.
using HeadBytes = std::array<std::byte, kMaxHeadSize * sizeof(float)>;

void rotate_and_round(const Kernels& kernels, float* head, const Norm& norm, const Attention& attention, int position,
                      DType type, HeadBytes& rounded) {
  if (norm.weight) kernels.normalize(head, attention.head_size, norm, head, DType::Float32);
  std::array<float, kMaxHeadSize> rotated;
  std::copy_n(head, attention.head_size, rotated.begin());
  const int pairs = attention.rope.columns / 2;
  for (int pair = 0; pair < pairs; ++pair) {
    const float cosine = floats(attention.rope, position)[pair];
    const float sine = floats(attention.rope, position)[pairs + pair];
    const int low = attention.interleaved ? 2 * pair : pair;
    const int high = low + (attention.interleaved ? 1 : pairs);
    rotated[low] = head[low] * cosine - head[high] * sine;
    rotated[high] = head[high] * cosine + head[low] * sine;
  }
  kernels.narrow(rotated.data(), rounded.data(), type, attention.head_size);
}

template <size_t ElementBytes>
void store_key(const HeadBytes& key, const CachedHead& head, int position) {
  std::byte* column = head.keys(position) + position % kPageTokens * ElementBytes;
  for (int i = 0; i < head.size; ++i) {
    std::memcpy(column + i * ElementBytes * kPageTokens, &key[i * ElementBytes], ElementBytes);
  }
}

}  // namespace

void PagedAttention::run(const Batch& batch, MatrixView out, MatrixView qkv, const Attention& attention) {
  if (attention.query_heads.empty()) return;
  const int rows = batch.live_rows();
  const int width = attention.query_heads.size() * attention.head_size;
  rotated_.resize(std::max(rotated_.size(), static_cast<size_t>(rows) * width));
  const MatrixView rotated{rotated_.data(), DType::Float32, rows, width, width};

  queries_.clear();
  tasks_.clear();
  Range own;
  for (const SequenceChunk& chunk : batch.chunks) {
    own = {own.end, own.end + static_cast<int>(chunk.tokens.size())};
    store_chunk(chunk, qkv.sub_rows(own), attention, rotated.sub_rows(own), out.type);
    list_tasks(chunk, out.sub_rows(own), attention, rotated.sub_rows(own));
  }

  int longest = 0;
  int64_t elements = 0;
  for (const Query& query : queries_) {
    longest = std::max(longest, query.visible.end);
    elements += int64_t{2} * query.visible.size() * attention.head_size;
  }
  const size_t room = size_t{kQueriesAtOnce} * round_up(longest, kPageTokens);
  for (std::vector<float>& scores : scores_) {
    // Resizing would leave up to twice the room that the plan counts.
    if (scores.size() < room) scores = std::vector<float>(room);
  }

  pool_.for_each(static_cast<int>(tasks_.size()), elements, [&](int index, int thread) {
    const Task& task = tasks_[index];
    kernels_.attend(std::span(queries_).subspan(task.queries.begin, task.queries.size()), task.head, attention.scale,
                    scores_[thread].data());
  });
}

void PagedAttention::store_chunk(const SequenceChunk& chunk, MatrixView qkv, const Attention& attention,
                                 MatrixView rotated, DType type) {
  const int size = attention.head_size;
  const int kv_heads = attention.kv_heads.size();
  pool_.for_each(qkv.rows, int64_t{qkv.rows} * qkv.columns, [&](int row, int /*thread*/) {
    const int position = chunk.first_position + row;
    alignas(float) HeadBytes rounded;
    for (int column = 0; column < rotated.columns; column += size) {
      rotate_and_round(kernels_, floats(qkv, row) + column, attention.query_norm, attention, position, type, rounded);
      kernels_.widen(rounded.data(), type, floats(rotated, row) + column, size);
    }
    for (int local_head = 0; local_head < kv_heads; ++local_head) {
      const CachedHead head = cached_head(attention, chunk, local_head, type);
      float* key = floats(qkv, row) + rotated.columns + local_head * size;
      rotate_and_round(kernels_, key, attention.key_norm, attention, position, type, rounded);
      (type == DType::Float32 ? store_key<4> : store_key<2>)(rounded, head, position);
      std::byte* value = head.values(position) + position % kPageTokens * head.padded_size() * size_of(type);
      kernels_.narrow(key + kv_heads * size, value, type, size);
    }
  });
}

void PagedAttention::list_tasks(const SequenceChunk& chunk, MatrixView out, const Attention& attention,
                                MatrixView rotated) {
  for (int kv_head = attention.kv_heads.begin; kv_head < attention.kv_heads.end; ++kv_head) {
    const Range group{std::max(kv_head * attention.group_size, attention.query_heads.begin),
                      std::min((kv_head + 1) * attention.group_size, attention.query_heads.end)};
    const auto first = static_cast<int>(queries_.size());
    for (int row = 0; row < out.rows; ++row) {
      const int position = chunk.first_position + row;
      for (int query_head = group.begin; query_head < group.end; ++query_head) {
        const int column = (query_head - attention.query_heads.begin) * attention.head_size;
        queries_.push_back({floats(rotated, row) + column,
                            {attention.first_visible(position), position + 1},
                            out.row(row) + column * size_of(out.type)});
      }
    }
    const auto end = static_cast<int>(queries_.size());
    const CachedHead head = cached_head(attention, chunk, kv_head - attention.kv_heads.begin, out.type);
    for (int begin = first; begin < end; begin += kQueriesAtOnce) {
      tasks_.push_back({{begin, std::min(begin + kQueriesAtOnce, end)}, head});
    }
  }
}

}  // namespace lockstep::cpu
