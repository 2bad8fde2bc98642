#include "kernels/cpu/attention/attention.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "engine/base/exact_math.h"
#include "engine/inference/backend/fp8_cache.h"
#include "kernels/cpu/rows.h"

namespace lockstep::cpu {
namespace {

CachedHead cached_head(const Attention& attention, const SequenceChunk& chunk, int local_head, DType type) {
  const int64_t head_bytes = page_bytes(1, attention.head_size, type, attention.fp8_cache);
  return {.in_first_page = static_cast<std::byte*>(attention.cache) + local_head * head_bytes,
          .page_stride_bytes = attention.kv_heads.size() * head_bytes,
          .pages = (attention.has_window_pages ? chunk.window_pages : chunk.pages).data(),
          .type = type,
          .is_fp8 = attention.fp8_cache,
          .size = attention.head_size};
}

/// Room for a head in any type.
using HeadBytes = std::array<std::byte, kMaxHeadSize * sizeof(float)>;

void prepare_query(const Kernels& kernels, std::span<float> query, const Attention& attention, int position) {
  if (attention.query_norm.weight) {
    kernels.normalize(query.data(), attention.head_size, attention.query_norm, query.data(), DType::Float32);
  }
  if (attention.growth_period == 0) return;
  const int periods = position / attention.growth_period;
  const auto growth = static_cast<float>(1 + attention.query_growth * exact::log(1 + periods));
  for (float& element : query) element *= growth;
}

std::array<float, kMaxHeadSize> rotate(const float* head, const Attention& attention, int position) {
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
  return rotated;
}

template <size_t ElementBytes>
void store_key(const HeadBytes& key, const CachedHead& head, int position) {
  std::byte* column = head.keys(position) + position % kPageTokens * ElementBytes;
  for (int i = 0; i < head.size; ++i) {
    std::memcpy(column + i * ElementBytes * kPageTokens, &key[i * ElementBytes], ElementBytes);
  }
}

/// Writes a code every `stride` bytes.
void store_fp8(std::span<const float> elements, std::byte* codes, int stride, std::byte* stored_scale) {
  int32_t largest = 0;
  for (const float element : elements) largest = std::max(largest, magnitude_bits(element));
  const float scale = fp8_cache_scale(largest);
  convert(&scale, DType::Float32, stored_scale, DType::BFloat16, 1);
  for (size_t i = 0; i < elements.size(); ++i) codes[i * stride] = std::byte{round_to_e4m3(elements[i] / scale)};
}

void store_token(const Kernels& kernels, std::span<const float> key, std::span<const float> value,
                 const CachedHead& head, int position) {
  const int token = position % kPageTokens;
  std::byte* keys = head.keys(position);
  std::byte* values = head.values(position);
  if (head.is_fp8) {
    store_fp8(key, keys + token, kPageTokens, head.scales(keys) + token * kCacheScaleBytes);
    store_fp8(value, values + token * head.padded_size(), 1, head.scales(values) + token * kCacheScaleBytes);
    return;
  }
  alignas(float) HeadBytes rounded;
  kernels.narrow(key.data(), rounded.data(), head.type, head.size);
  (head.type == DType::Float32 ? store_key<4> : store_key<2>)(rounded, head, position);
  kernels.narrow(value.data(), values + token * head.padded_size() * size_of(head.type), head.type, head.size);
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
      prepare_query(kernels_, std::span(floats(qkv, row) + column, size), attention, position);
      const auto query = rotate(floats(qkv, row) + column, attention, position);
      kernels_.narrow(query.data(), rounded.data(), type, size);
      kernels_.widen(rounded.data(), type, floats(rotated, row) + column, size);
    }
    for (int local_head = 0; local_head < kv_heads && !attention.only_reads_cache; ++local_head) {
      float* key = floats(qkv, row) + rotated.columns + local_head * size;
      float* value = key + kv_heads * size;
      if (attention.key_norm.weight) kernels_.normalize(key, size, attention.key_norm, key, DType::Float32);
      if (attention.normalizes_values) {
        kernels_.normalize(value, size, {.epsilon = attention.key_norm.epsilon}, value, DType::Float32);
      }
      const auto rotated_key = rotate(key, attention, position);
      store_token(kernels_, std::span(rotated_key).first(size), std::span(value, size),
                  cached_head(attention, chunk, local_head, type), position);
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
        if (attention.sinks)
          queries_.back().sink = floats(attention.sinks, 0)[query_head - attention.query_heads.begin];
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
