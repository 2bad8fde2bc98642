// Part of kernels.cpp, included once for each instruction set: the routines that work on one row.

namespace lockstep::cpu::HWY_NAMESPACE {

void widen(const void* source, DType type, float* target, int count) {
  with_element_type(type, [&]<typename Element>(Element*) HWY_ATTR {
    const auto* elements = static_cast<const Element*>(source);
    for (int i = 0; i < count; i += kPartials) Group::from(elements + i, count - i).to(target + i, count - i);
  });
}

void narrow(const float* source, void* target, DType type, int count) {
  with_element_type(type, [&]<typename Element>(Element*) HWY_ATTR {
    auto* elements = static_cast<Element*>(target);
    for (int i = 0; i < count; i += kPartials) Group::from(source + i, count - i).to(elements + i, count - i);
  });
}

void add(const void* source, DType type, float* target, int count) {
  with_element_type(type, [&]<typename Element>(Element*) HWY_ATTR {
    const auto* elements = static_cast<const Element*>(source);
    for (int i = 0; i < count; i += kPartials) {
      (Group::from(target + i, count - i) + Group::from(elements + i, count - i)).to(target + i, count - i);
    }
  });
}

HWY_INLINE float mean_of(const float* row, int columns) {
  Group sums = Group::all(0);
  for (int i = 0; i < columns; i += kPartials) sums = sums + Group::from(row + i, columns - i);
  return sums.sum() / static_cast<float>(columns);
}

void normalize(const float* row, int columns, const Norm& norm, void* out, DType type) {
  const float mean = norm.kind == NormKind::Layer ? mean_of(row, columns) : 0;
  const auto centred = [&](int i) HWY_ATTR { return Group::from(row + i, columns - i, mean) - Group::all(mean); };

  Group squares = Group::all(0);
  for (int i = 0; i < columns; i += kPartials) {
    const Group values = centred(i);
    squares.add_product(values, values);
  }
  const Group scale = Group::all(1 / std::sqrt(squares.sum() / static_cast<float>(columns) + norm.epsilon));

  const auto* weight = static_cast<const float*>(norm.weight.data);
  const auto* bias = static_cast<const float*>(norm.bias.data);
  with_element_type(type, [&]<typename Element>(Element*) HWY_ATTR {
    for (int i = 0; i < columns; i += kPartials) {
      Group values = centred(i) * scale;
      if (weight != nullptr) values = values * Group::from(weight + i, columns - i);
      if (bias != nullptr) values = values + Group::from(bias + i, columns - i);
      values.to(static_cast<Element*>(out) + i, columns - i);
    }
  });
}

void sigmoid(float* values, int count) {
  for (int i = 0; i < count; i += kPartials) {
    (Group::all(1) / (Group::all(1) + exp(Group::all(0) - Group::from(values + i, count - i))))
        .to(values + i, count - i);
  }
}

// Plain loops of a fixed length, which compilers vectorise where the instruction set multiplies 64 bits.
template <typename Bits>
Inspection inspect_bits(const void* elements, Range columns, Bits infinity) {
  constexpr Bits kMagnitude = std::numeric_limits<Bits>::max() / 2;
  constexpr int kRun = 64;
  uint64_t digest = 0;
  Bits largest = 0;
  const auto take = [&](int64_t index) HWY_ATTR {
    Bits bits = 0;
    std::memcpy(&bits, static_cast<const std::byte*>(elements) + index * sizeof bits, sizeof bits);
    digest += digest_term(static_cast<uint32_t>(columns.begin + index), bits);
    largest = std::max<Bits>(largest, bits & kMagnitude);
  };
  int64_t done = 0;
  for (; done + kRun <= columns.size(); done += kRun) {
    for (int i = 0; i < kRun; ++i) take(done + i);
  }
  for (; done < columns.size(); ++done) take(done);
  return {digest, largest < infinity};
}

Inspection inspect(const void* elements, DType type, Range columns) {
  if (type == DType::Float32) return inspect_bits<uint32_t>(elements, columns, 0x7F800000);
  return inspect_bits<uint16_t>(elements, columns, type == DType::BFloat16 ? 0x7F80 : 0x7C00);
}

void reduce_logits(const float* logits, int count, LogitPart& part) {
  part.maximum = maximum(logits, count);
  Group sums = Group::all(0);
  for (int i = 0; i < count; i += kPartials) {
    sums = sums + exp(Group::from(logits + i, count - i, -kInfinity) - Group::all(part.maximum));
  }
  part.exp_sum = sums.sum();
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
