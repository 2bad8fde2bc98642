// Part of kernels.cpp, included once for each instruction set: one token of the gated delta rule.
//
// Each column of the state is on its own, and its two dot products are chains over the key's elements.

namespace lockstep::cpu::HWY_NAMESPACE {

/// For `Count` groups of columns from `first`, whose chains are independent and so overlap.
template <int Count>
HWY_INLINE void delta_rule_columns(float* state, const DeltaToken& token, int key_size, int value_size, int first) {
  const auto width = [&](int group) { return Count > 1 ? kPartials : value_size - first - group * kPartials; };
  const auto place = [&](int row, int group) { return state + row * value_size + first + group * kPartials; };
  const Group decay = Group::all(token.decay);
  Group deltas[Count];
  Group results[Count];
  LOCKSTEP_UNROLL for (int g = 0; g < Count; ++g) deltas[g] = results[g] = Group::all(0);
  for (int row = 0; row < key_size; ++row) {
    LOCKSTEP_UNROLL for (int g = 0; g < Count; ++g) {
      deltas[g].add_product(Group::from(place(row, g), width(g)), Group::all(token.key[row]));
    }
  }
  LOCKSTEP_UNROLL for (int g = 0; g < Count; ++g) {
    deltas[g] =
        Group::all(token.beta) * (Group::from(token.value + first + g * kPartials, width(g)) - decay * deltas[g]);
  }
  for (int row = 0; row < key_size; ++row) {
    LOCKSTEP_UNROLL for (int g = 0; g < Count; ++g) {
      Group updated = decay * Group::from(place(row, g), width(g));
      updated.add_product(Group::all(token.key[row]), deltas[g]);
      updated.to(place(row, g), width(g));
      results[g].add_product(updated, Group::all(token.query[row]));
    }
  }
  LOCKSTEP_UNROLL for (int g = 0; g < Count; ++g) results[g].to(token.value + first + g * kPartials, width(g));
}

void delta_rule(float* state, const DeltaToken& token, int key_size, int value_size) {
  constexpr int kGroups = kVectors == 1 ? 4 : 2;
  int first = 0;
  for (; first + kGroups * kPartials <= value_size; first += kGroups * kPartials) {
    delta_rule_columns<kGroups>(state, token, key_size, value_size, first);
  }
  for (; first < value_size; first += kPartials) delta_rule_columns<1>(state, token, key_size, value_size, first);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
