#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "engine/base/hash.h"

namespace lockstep::tokens {

/// A hash table in one array, searched by a `View` of its keys. Loading a large vocabulary is a million look-ups, and
/// each costs one cache miss here where std::unordered_map has three.
template <typename Key, typename Value, typename View = Key>
class FlatTable {
 public:
  /// It holds no more than `capacity` entries.
  explicit FlatTable(size_t capacity) : slots_(std::bit_ceil(capacity + capacity / 2 + 1)) {}

  void set(View key, Value value) { slots_[slot_of(key)].emplace(Key(key), value); }

  /// Null if there is none.
  const Value* find(View key) const {
    const auto& slot = slots_[slot_of(key)];
    return slot ? &slot->second : nullptr;
  }

 private:
  /// Where the key is, or else where it belongs.
  size_t slot_of(View key) const {
    const size_t mask = slots_.size() - 1;
    size_t slot = mix64(std::hash<View>()(key) ^ seed_) & mask;
    while (slots_[slot] && slots_[slot]->first != key) slot = (slot + 1) & mask;
    return slot;
  }

  std::vector<std::optional<std::pair<Key, Value>>> slots_;
  uint64_t seed_ = std::random_device()();  ///< So that no file can aim its keys at one slot.
};

}  // namespace lockstep::tokens
