// Part of kernels.cpp, included once for each instruction set: sixteen floats as one value, whatever the width of a
// register, and the conversions, sums and functions on it.

// Arrays of vectors stay in registers only if the loops over them are unrolled.
#define LOCKSTEP_UNROLL _Pragma("GCC unroll 16")

namespace lockstep::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

static_assert(kPartials == kTile && kPartials == kPageTokens);

using Floats = hn::CappedTag<float, kPartials>;
using Words = hn::RebindToUnsigned<Floats>;
using Vector = hn::Vec<Floats>;
inline constexpr int kLanes = static_cast<int>(hn::MaxLanes(Floats()));
inline constexpr int kVectors = kPartials / kLanes;
inline constexpr int kLineBytes = 64;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }

HWY_INLINE Vector load(const float* source) { return hn::LoadU(Floats(), source); }

HWY_INLINE Vector load(const hwy::bfloat16_t* source) {
  const auto bits = hn::LoadU(hn::Rebind<uint16_t, Floats>(), reinterpret_cast<const uint16_t*>(source));
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), bits)));
}

HWY_INLINE Vector load(const hwy::float16_t* source) {
  return hn::PromoteTo(Floats(), hn::LoadU(hn::Rebind<hwy::float16_t, Floats>(), source));
}

HWY_INLINE Vector load(const int8_t* source) {
  const auto bytes = hn::LoadU(hn::Rebind<int8_t, Floats>(), source);
  return hn::ConvertTo(Floats(), hn::PromoteTo(hn::RebindToSigned<Floats>(), bytes));
}

HWY_INLINE void store(Vector value, float* target) { hn::StoreU(value, Floats(), target); }

// Highway's own conversion truncates in some versions.
HWY_INLINE void store(Vector value, hwy::bfloat16_t* target) {
  const auto bits = hn::BitCast(Words(), value);
  const auto odd = hn::ShiftRight<16>(bits) & hn::Set(Words(), 1);
  const auto rounded = hn::ShiftRight<16>(bits + hn::Set(Words(), 0x7FFF) + odd);
  const auto kept = hn::IfThenElse(hn::RebindMask(Words(), hn::IsNaN(value)), hn::Set(Words(), 0x7FFF), rounded);
  const hn::Rebind<uint16_t, Floats> halves;
  hn::StoreU(hn::DemoteTo(halves, hn::BitCast(hn::RebindToSigned<Floats>(), kept)), halves,
             reinterpret_cast<uint16_t*>(target));
}

HWY_INLINE void store(Vector value, hwy::float16_t* target) {
  const hn::Rebind<hwy::float16_t, Floats> halves;
  hn::StoreU(hn::DemoteTo(halves, value), halves, target);
}

/// Calls `function` with a null pointer to the C++ type of `type`'s elements.
template <typename Function>
HWY_INLINE void with_element_type(DType type, const Function& function) {
  switch (type) {
    case DType::Float32:
      return function(static_cast<float*>(nullptr));
    case DType::BFloat16:
      return function(static_cast<hwy::bfloat16_t*>(nullptr));
    case DType::Float16:
      return function(static_cast<hwy::float16_t*>(nullptr));
  }
}

/// Adds the upper half of the lanes to the lower until one is left.
template <typename Tag>
HWY_INLINE float fold(Tag /*tag*/, hn::Vec<Tag> lanes) {
  if constexpr (hn::MaxLanes(Tag()) == 1) {
    return hn::GetLane(lanes);
  } else {
    const hn::Half<Tag> half;
    return fold(half, hn::LowerHalf(half, lanes) + hn::UpperHalf(half, lanes));
  }
}

/// kPartials consecutive elements, or the partial sums of one sum.
struct Group {
  Vector parts[kVectors];

  static HWY_INLINE Group all(float value) {
    Group group;
    LOCKSTEP_UNROLL for (Vector& part : group.parts) part = splat(value);
    return group;
  }

  template <typename Element>
  static HWY_INLINE Group from(const Element* source) {
    Group group;
    LOCKSTEP_UNROLL for (int i = 0; i < kVectors; ++i) group.parts[i] = load(source + i * kLanes);
    return group;
  }

  /// Reads no more than `count` elements, and has `rest` in the other places.
  template <typename Element>
  static HWY_INLINE Group from(const Element* source, int count, Element rest = {}) {
    if (count >= kPartials) return from(source);
    std::array<Element, kPartials> padded;
    padded.fill(rest);
    std::memcpy(padded.data(), source, count * sizeof(Element));
    return from(padded.data());
  }

  template <typename Element>
  HWY_INLINE void to(Element* target) const {
    LOCKSTEP_UNROLL for (int i = 0; i < kVectors; ++i) store(parts[i], target + i * kLanes);
  }

  /// Writes no more than `count` elements.
  template <typename Element>
  HWY_INLINE void to(Element* target, int count) const {
    if (count >= kPartials) return to(target);
    std::array<Element, kPartials> padded;
    to(padded.data());
    std::memcpy(target, padded.data(), count * sizeof(Element));
  }

  /// The one reduction tree: i + (i + 8), then 4, 2 and 1 apart.
  HWY_INLINE float sum() const {
    Group sums = *this;
    LOCKSTEP_UNROLL for (int apart = kVectors / 2; apart > 0; apart /= 2) {
      LOCKSTEP_UNROLL for (int i = 0; i < apart; ++i) sums.parts[i] += sums.parts[i + apart];
    }
    return fold(Floats(), sums.parts[0]);
  }

  /// Adds a * b, rounding once.
  HWY_INLINE void add_product(const Group& a, const Group& b) {
    LOCKSTEP_UNROLL for (int i = 0; i < kVectors; ++i) parts[i] = hn::MulAdd(a.parts[i], b.parts[i], parts[i]);
  }

  template <typename Function, typename... Groups>
  static HWY_INLINE Group map(const Function& function, const Groups&... groups) {
    Group result;
    LOCKSTEP_UNROLL for (int i = 0; i < kVectors; ++i) result.parts[i] = function(groups.parts[i]...);
    return result;
  }
};

HWY_INLINE Group operator+(const Group& a, const Group& b) {
  return Group::map([](Vector x, Vector y) HWY_ATTR { return x + y; }, a, b);
}
HWY_INLINE Group operator-(const Group& a, const Group& b) {
  return Group::map([](Vector x, Vector y) HWY_ATTR { return x - y; }, a, b);
}
HWY_INLINE Group operator*(const Group& a, const Group& b) {
  return Group::map([](Vector x, Vector y) HWY_ATTR { return x * y; }, a, b);
}
HWY_INLINE Group operator/(const Group& a, const Group& b) {
  return Group::map([](Vector x, Vector y) HWY_ATTR { return x / y; }, a, b);
}

/// e^x to about one unit in the last place; 0 below -87, infinity above 88, and NaN for NaN.
HWY_INLINE Vector exp_lanes(Vector x) {
  // x = n ln 2 + r, with ln 2 in two parts so that the first product is exact.
  const Vector n = hn::Round(x * splat(1.44269504F));
  const Vector r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  Vector series = splat(1.0F / 5040);
  LOCKSTEP_UNROLL for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, r, splat(term));
  }
  const hn::RebindToSigned<Floats> integers;
  const Vector power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::ConvertTo(integers, n) + hn::Set(integers, 127)));
  return hn::IfThenZeroElse(x < splat(-87), hn::IfThenElse(x > splat(88), splat(kInfinity), series * power));
}

HWY_INLINE Group exp(const Group& x) {
  return Group::map([](Vector lanes) HWY_ATTR { return exp_lanes(lanes); }, x);
}

/// Has no meaning if a value is NaN.
HWY_INLINE float maximum(const float* values, int count) {
  Vector best = splat(-kInfinity);
  for (int i = 0; i < count; i += kPartials) {
    const Group group = Group::from(values + i, count - i, -kInfinity);
    LOCKSTEP_UNROLL for (const Vector& part : group.parts) best = hn::Max(best, part);
  }
  return hn::GetLane(hn::MaxOfLanes(Floats(), best));
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
