// Part of kernels.cpp, included once for each instruction set: the end of a linear layer that is more than one GEMM.

namespace lockstep::cpu::HWY_NAMESPACE {

void finish_linear(MatrixView out, int row, const LinearTerms& value, const LinearTerms& gate, Activation activation) {
  for (int first = 0; first < out.columns; first += kPartials) {
    const int count = std::min(kPartials, out.columns - first);
    const auto total = [&](const LinearTerms& terms) HWY_ATTR {
      Group sum = Group::from(floats(terms.base, row) + first, count);
      if (terms.adapter) sum = sum + Group::from(floats(terms.adapter, row) + first, count);
      return terms.bias ? sum + Group::from(floats(terms.bias, 0) + first, count) : sum;
    };
    const Group result =
        gate.base ? activate(total(gate), activation) * total(value) : activate(total(value), activation);
    with_element_type(out.type, [&]<typename Element>(Element*)
                                    HWY_ATTR { result.to(reinterpret_cast<Element*>(out.row(row)) + first, count); });
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
