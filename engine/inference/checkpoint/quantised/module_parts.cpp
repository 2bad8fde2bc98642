#include "engine/inference/checkpoint/quantised/module_parts.h"

#include <fmt/ranges.h>

namespace lockstep {

Error missing_part(std::string_view name) {
  return bad_input("The checkpoint lacks the tensor {}, which is part of a quantised matrix.", name);
}

Part ModuleParts::take(std::string_view ending, std::initializer_list<std::string_view> types) {
  if (std::optional<Part> part = take_if_present(ending, types)) return *std::move(part);
  throw missing_part(stem_ + std::string(ending));
}

std::optional<Part> ModuleParts::take_if_present(std::string_view ending,
                                                 std::initializer_list<std::string_view> types) {
  auto entry = tensors_.extract(stem_ + std::string(ending));
  if (!entry) return std::nullopt;
  const BinaryFile& file = files_.at(entry.mapped().file);
  return Part(std::move(entry.mapped()), file, types);
}

QuantScheme ModuleParts::scheme_of(Code code, MatrixShape shape, const Part& scales, int scale_rows, int groups,
                                   bool has_zero_points) const {
  const auto blocks = [](int extent, int side) { return side == 0 ? 1 : ceil_div(extent, side); };
  const auto mismatch = [&](std::string_view how_many) {
    const bool is_float = code == Code::E2M1 || code == Code::E4M3;
    return scales.error(fmt::format("has the shape [{}], which for {} by {} {}-bit {} fits {} that {} names",
                                    fmt::join(scales.tensor().shape, ", "), shape.outputs, shape.inputs, bits_of(code),
                                    is_float ? "floats" : "integers", how_many, settings_.file_name));
  };

  std::optional<QuantScheme> found;
  bool may_be_symmetric = false;
  bool may_have_zero_points = false;
  for (const QuantScheme& named : settings_.schemes) {
    if (named.code != code || blocks(shape.outputs, named.block_rows) != scale_rows ||
        blocks(shape.inputs, named.group) != groups) {
      continue;
    }
    (named.symmetric ? may_be_symmetric : may_have_zero_points) = true;
    const QuantScheme scheme{code, groups > 1 ? named.group : 0, scale_rows > 1 ? named.block_rows : 0};
    if (found && found != scheme) throw mismatch("several of the schemes");
    found = scheme;
  }
  if (!found) throw mismatch("no scheme");
  if (!has_zero_points && !may_be_symmetric) {
    throw scales.error(fmt::format("lacks the zero points that {} calls for", settings_.file_name));
  }
  found->symmetric = !has_zero_points || !may_have_zero_points;
  return *found;
}

}  // namespace lockstep
