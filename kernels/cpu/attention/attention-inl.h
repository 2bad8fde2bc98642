// Part of kernels.cpp, included once for each instruction set: attention of a few queries to one KV head.
//
// A score is one chain of fused multiply-adds over the head's elements, and an output element is one chain over the
// visible positions. Queries share loads and nothing else, so prefill gives the bits of decode.

namespace lockstep::cpu::HWY_NAMESPACE {

using HeadSums = std::array<float, kMaxHeadSize>;

constexpr int page_start(int position) { return position / kPageTokens * kPageTokens; }

/// Scores whole pages. Places that a query does not see get any value, and are never read.
template <int Count, typename Element>
void score(const Query* queries, const CachedHead& head, float scale, float* scores, int stride) {
  for (int position = page_start(queries[0].visible.begin); position < stride; position += kPageTokens) {
    const auto* keys = reinterpret_cast<const Element*>(head.keys(position));
    Group chains[Count];
    LOCKSTEP_UNROLL for (Group& chain : chains) chain = Group::all(0);
    for (int i = 0; i < head.size; ++i) {
      const Group key = Group::from(keys + i * kPageTokens);
      LOCKSTEP_UNROLL for (int q = 0; q < Count; ++q) chains[q].add_product(Group::all(queries[q].elements[i]), key);
    }
    LOCKSTEP_UNROLL for (int q = 0; q < Count; ++q)(chains[q] * Group::all(scale)).to(scores + q * stride + position);
  }
}

/// Turns scores into e^(score - maximum), and returns their sum.
HWY_INLINE float exponentiate(float* all_scores, Range visible) {
  // Starting at a page keeps each position in its own partial sum.
  float* scores = all_scores + page_start(visible.begin);
  const int length = visible.end - page_start(visible.begin);
  std::fill(scores, all_scores + visible.begin, -kInfinity);
  const Group highest = Group::all(maximum(scores, length));
  Group sums = Group::all(0);
  for (int i = 0; i < length; i += kPartials) {
    const Group weights = exp(Group::from(scores + i, length - i, -kInfinity) - highest);
    weights.to(scores + i);
    sums = sums + weights;
  }
  return sums.sum();
}

/// Adds the weighted values of `positions` to `sums`.
template <int Count, typename Element>
void add_values(const CachedHead& head, Range positions, const float* weights, int stride, HeadSums* sums) {
  const int size = head.padded_size();
  for (int begin = positions.begin; begin < positions.end;) {
    const int end = std::min(positions.end, round_up(begin + 1, kPageTokens));
    const auto* values = reinterpret_cast<const Element*>(head.values(begin)) + begin % kPageTokens * size;
    for (int i = 0; i < size; i += kPartials) {
      Group chains[Count];
      LOCKSTEP_UNROLL for (int q = 0; q < Count; ++q) chains[q] = Group::from(&sums[q][i]);
      for (int position = begin; position < end; ++position) {
        const Group value = Group::from(values + (position - begin) * size + i);
        LOCKSTEP_UNROLL for (int q = 0; q < Count; ++q) {
          chains[q].add_product(Group::all(weights[q * stride + position]), value);
        }
      }
      LOCKSTEP_UNROLL for (int q = 0; q < Count; ++q) chains[q].to(&sums[q][i]);
    }
    begin = end;
  }
}

template <int Count, typename Element>
void attend_together(const Query* queries, const CachedHead& head, float scale, float* scores) {
  const int stride = round_up(queries[Count - 1].visible.end, kPageTokens);
  score<Count, Element>(queries, head, scale, scores, stride);

  std::array<float, Count> totals;
  std::array<HeadSums, Count> sums;
  for (int q = 0; q < Count; ++q) {
    totals[q] = exponentiate(scores + q * stride, queries[q].visible);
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
    auto* out = reinterpret_cast<Element*>(queries[q].out);
    for (int i = 0; i < head.size; i += kPartials) {
      (Group::from(&sums[q][i]) / Group::all(totals[q])).to(out + i, head.size - i);
    }
  }
}

void attend(std::span<const Query> queries, const CachedHead& head, float scale, float* scores) {
  with_element_type(head.type, [&]<typename Element>(Element*) HWY_ATTR {
    constexpr std::array kByCount{attend_together<1, Element>, attend_together<2, Element>,
                                  attend_together<3, Element>, attend_together<4, Element>,
                                  attend_together<5, Element>, attend_together<6, Element>};
    static_assert(kByCount.size() == kQueriesAtOnce);
    kByCount[queries.size() - 1](queries.data(), head, scale, scores);
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
