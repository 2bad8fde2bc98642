// Part of kernels.cpp, included once for each instruction set: attention of a few queries to one KV head.
//
// A score is one chain of fused multiply-adds over the head's elements, and an output element is one chain over the
// visible positions. Queries share loads and nothing else, so prefill gives the bits of decode.

namespace lockstep::cpu::HWY_NAMESPACE {

using HeadSums = std::array<float, kMaxHeadSize>;

constexpr int page_start(int position) { return position / kPageTokens * kPageTokens; }

/// The keys or the values of a page, as floats.
template <typename Element>
struct PageHalf {
  const Element* elements;

  PageHalf(const CachedHead& /*head*/, std::byte* start) : elements(reinterpret_cast<const Element*>(start)) {}

  HWY_INLINE Group of_all_tokens(int offset) const { return Group::from(elements + offset); }
  HWY_INLINE Group of_token(int /*token*/, int offset) const { return Group::from(elements + offset); }
};

/// The same in 8 bits.
template <>
struct PageHalf<uint8_t> {
  const std::byte* codes;
  std::array<float, kPageTokens> scales;

  PageHalf(const CachedHead& head, std::byte* start) : codes(start) {
    Group::from(reinterpret_cast<const hwy::bfloat16_t*>(head.scales(start))).to(scales.data());
  }

  HWY_INLINE Group of_all_tokens(int offset) const { return e4m3_group(codes + offset) * Group::from(scales.data()); }
  HWY_INLINE Group of_token(int token, int offset) const {
    return e4m3_group(codes + offset) * Group::all(scales[token]);
  }
};

/// Scores whole pages. Places that a query does not see get any value, and are never read.
template <int Count, typename Element>
void score(const Query* queries, const CachedHead& head, float scale, float* scores, int stride) {
  for (int position = page_start(queries[0].visible.begin); position < stride; position += kPageTokens) {
    const PageHalf<Element> keys(head, head.keys(position));
    Group chains[Count];
    LOCKSTEP_UNROLL for (Group& chain : chains) chain = Group::all(0);
    for (int i = 0; i < head.size; ++i) {
      const Group key = keys.of_all_tokens(i * kPageTokens);
      LOCKSTEP_UNROLL for (int q = 0; q < Count; ++q) chains[q].add_product(Group::all(queries[q].elements[i]), key);
    }
    LOCKSTEP_UNROLL for (int q = 0; q < Count; ++q)(chains[q] * Group::all(scale)).to(scores + q * stride + position);
  }
}

/// Turns scores into e^(score - maximum), and returns their sum, with the sink's.
HWY_INLINE float exponentiate(float* all_scores, Range visible, float sink) {
  // Starting at a page keeps each position in its own partial sum.
  float* scores = all_scores + page_start(visible.begin);
  const int length = visible.end - page_start(visible.begin);
  std::fill(scores, all_scores + visible.begin, -kInfinity);
  const Group highest = Group::all(std::max(maximum(scores, length), sink));
  Group sums = Group::all(0);
  for (int i = 0; i < length; i += kPartials) {
    const Group weights = exp(Group::from(scores + i, length - i, -kInfinity) - highest);
    weights.to(scores + i);
    sums = sums + weights;
  }
  return sums.sum() + hn::GetLane(exp_lanes(splat(sink) - highest.parts[0]));
}

/// Adds the weighted values of `positions` to `sums`.
template <int Count, typename Element>
void add_values(const CachedHead& head, Range positions, const float* weights, int stride, HeadSums* sums) {
  const int size = head.padded_size();
  for (int begin = positions.begin; begin < positions.end;) {
    const int end = std::min(positions.end, round_up(begin + 1, kPageTokens));
    const PageHalf<Element> values(head, head.values(begin));
    const int first = page_start(begin);
    for (int i = 0; i < head.size; i += kPartials) {
      Group chains[Count];
      LOCKSTEP_UNROLL for (int q = 0; q < Count; ++q) chains[q] = Group::from(&sums[q][i]);
      for (int position = begin; position < end; ++position) {
        const Group value = values.of_token(position - first, (position - first) * size + i);
        LOCKSTEP_UNROLL for (int q = 0; q < Count; ++q) {
          chains[q].add_product(Group::all(weights[q * stride + position]), value);
        }
      }
      LOCKSTEP_UNROLL for (int q = 0; q < Count; ++q) chains[q].to(&sums[q][i]);
    }
    begin = end;
  }
}

void finish(const HeadSums& sums, float total, const CachedHead& head, std::byte* out) {
  with_element_type(head.type, [&]<typename Element>(Element*) HWY_ATTR {
    for (int i = 0; i < head.size; i += kPartials) {
      (Group::from(&sums[i]) / Group::all(total)).to(reinterpret_cast<Element*>(out) + i, head.size - i);
    }
  });
}

template <int Count, typename Element>
void attend_together(const Query* queries, const CachedHead& head, float scale, float* scores) {
  const int stride = round_up(queries[Count - 1].visible.end, kPageTokens);
  score<Count, Element>(queries, head, scale, scores, stride);

  std::array<float, Count> totals;
  std::array<HeadSums, Count> sums;
  for (int q = 0; q < Count; ++q) {
    totals[q] = exponentiate(scores + q * stride, queries[q].visible, queries[q].sink);
    std::fill_n(sums[q].begin(), head.padded_size(), 0.0F);
  }
  // A masked value is skipped, not multiplied by zero: it may be NaN.
  const Range shared{queries[Count - 1].visible.begin,
                     std::max(queries[Count - 1].visible.begin, queries[0].visible.end)};
  for (int q = 0; q < Count; ++q) {
    const Range before{queries[q].visible.begin, std::min(shared.begin, queries[q].visible.end)};
    add_values<1, Element>(head, before, scores + q * stride, stride, &sums[q]);
  }
  add_values<Count, Element>(head, shared, scores, stride, sums.data());
  for (int q = 0; q < Count; ++q) {
    add_values<1, Element>(head, {shared.end, queries[q].visible.end}, scores + q * stride, stride, &sums[q]);
    finish(sums[q], totals[q], head, queries[q].out);
  }
}

void attend(std::span<const Query> queries, const CachedHead& head, float scale, float* scores) {
  const auto with_cache_of = [&]<typename Element>(Element*) HWY_ATTR {
    constexpr std::array kByCount{attend_together<1, Element>, attend_together<2, Element>,
                                  attend_together<3, Element>, attend_together<4, Element>,
                                  attend_together<5, Element>, attend_together<6, Element>};
    static_assert(kByCount.size() == kQueriesAtOnce);
    kByCount[queries.size() - 1](queries.data(), head, scale, scores);
  };
  if (head.is_fp8) return with_cache_of(static_cast<uint8_t*>(nullptr));
  with_element_type(head.type, with_cache_of);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
