#include "engine/inference/checkpoint/quantised/matrices.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>

#include "engine/inference/checkpoint/quantised/packings.h"

namespace lockstep {
namespace {

/// The endings of the tensors that exist only as parts of a quantised matrix.
constexpr auto kPartEndings = std::to_array<std::string_view>(
    {".qweight", ".qzeros", ".scales", ".g_idx", ".weight_packed", ".weight_scale", ".weight_scale_inv",
     ".weight_scale_2", ".weight_global_scale", ".weight_zero_point", ".weight_shape", ".weight_g_idx"});

/// These serve quantised activations and caches. Lockstep's own are in the job's type, or have scales of their own.
constexpr auto kUnusedEndings =
    std::to_array<std::string_view>({".input_scale", ".input_global_scale", ".input_zero_point", ".activation_scale",
                                     ".output_scale", ".output_zero_point", ".q_scale", ".k_scale", ".v_scale",
                                     ".kv_scale", ".prob_scale", ".q_zero_point", ".k_zero_point", ".v_zero_point"});

bool ends_with_any(std::string_view name, std::span<const std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) { return name.ends_with(ending); });
}

bool is_part(const StoredTensor& tensor) { return ends_with_any(tensor.name, kPartEndings); }

/// The ending of its name, after a stem that the other parts share, if the tensor holds the codes of a matrix.
std::string_view codes_ending(const StoredTensor& tensor) {
  const std::string& type = tensor.type_name;
  if (tensor.name.ends_with(".qweight")) return "qweight";
  if (tensor.name.ends_with(".weight_packed")) return "weight_packed";
  if (tensor.name.ends_with("_blocks") && type == "U8") return "blocks";
  if (tensor.name.ends_with(".weight") && (type.starts_with("F8_") || type == "I8" || type == "U8")) return "weight";
  return {};
}

using ShapesByStem = std::map<std::string, MatrixShape>;

/// Takes every `weight_shape`, without which packed words tell neither their bits nor their inputs. safetensors keeps
/// tensors of one type together, so reading neighbours at once makes this one request for a file on the hub.
ShapesByStem take_weight_shapes(TensorsByName& tensors, const OpenFiles& files) {
  constexpr std::string_view kEnding = "weight_shape";
  std::vector<Part> parts;
  for (const auto& [name, tensor] : tensors) {
    if (!name.ends_with(".weight_shape")) continue;
    parts.push_back({tensor, files.at(tensor.file), {"I64", "I32"}});
    parts.back().require_shape(2, 1);
  }
  std::ranges::sort(parts, {}, [](const Part& part) { return std::tie(part.tensor().file, part.tensor().offset); });

  const auto are_apart = [](const Part& one, const Part& next) {
    return &one.file() != &next.file() || one.span().end() != next.span().offset;
  };
  ShapesByStem shapes;
  for (auto part = parts.begin(); part != parts.end();) {
    const auto last = std::min(std::adjacent_find(part, parts.end(), are_apart), parts.end() - 1);
    const int64_t start = part->span().offset;
    const std::string bytes = part->file().read({start, last->span().end() - start});
    for (; part <= last; ++part) {
      const auto side = [&](int axis) {
        const int64_t size = part->span().bytes / 2;
        uint64_t extent = 0;
        std::memcpy(&extent, &bytes[part->span().offset - start + axis * size], size);
        if (extent == 0 || extent > kMaxMatrixSide) throw part->error("does not hold the shape of a matrix");
        return static_cast<int>(extent);
      };
      const std::string& name = part->tensor().name;
      shapes[name.substr(0, name.size() - kEnding.size())] = {side(0), side(1)};
      tensors.erase(name);
    }
  }
  return shapes;
}

QuantisedMatrix open_matrix(const StoredTensor& codes, const std::string& stem, ModuleParts parts,
                            const ShapesByStem& shapes) {
  const std::string_view ending = codes_ending(codes);
  if (ending == "qweight") return open_qweight(parts);
  if (codes.type_name == "U8") return open_fp4(parts, ending);
  if (ending == "weight") return open_bytes(parts);
  const auto shape = shapes.find(stem);
  if (shape == shapes.end()) throw missing_part(stem + "weight_shape");
  return open_packed_integers(parts, shape->second);
}

/// "a.b." gives "a.b.weight", and so do the "a.b_" and "a.b.weight_" that stand before "blocks".
std::string matrix_name(std::string stem) {
  stem.pop_back();
  return stem.ends_with(".weight") ? stem : stem + ".weight";
}

}  // namespace

std::vector<StoredTensor> join_quantised_parts(std::vector<StoredTensor> tensors, const OpenFiles& files,
                                               const std::filesystem::path& folder) {
  const std::optional<QuantSettings> settings = read_quant_settings(folder);
  if (!settings) {
    const auto part = std::ranges::find_if(tensors, is_part);
    if (part == tensors.end()) return tensors;
    throw bad_input("{} is quantised (it has tensor {}), but its config.json has no quantization_config to say how.",
                    part->file.string(), part->name);
  }

  TensorsByName rest;
  std::vector<StoredTensor> all_codes;
  for (StoredTensor& tensor : tensors) {
    if (!codes_ending(tensor).empty()) all_codes.push_back(tensor);
    if (!ends_with_any(tensor.name, kUnusedEndings)) rest.emplace(tensor.name, tensor);
  }
  const ShapesByStem shapes = take_weight_shapes(rest, files);
  for (const StoredTensor& codes : all_codes) {
    const std::string stem = codes.name.substr(0, codes.name.size() - codes_ending(codes).size());
    const auto [shape, source] = open_matrix(codes, stem, {stem, rest, files, *settings}, shapes);
    const StoredTensor matrix{.name = matrix_name(stem),
                              .file = codes.file,
                              .type_name = codes.type_name,
                              .shape = {shape.outputs, shape.inputs},
                              .offset = codes.offset,
                              .quantised = source};
    if (!rest.emplace(matrix.name, matrix).second) {
      throw bad_input("The checkpoint holds one matrix twice, as {} and as {}.", matrix.name, codes.name);
    }
  }

  tensors.clear();
  for (auto& [name, tensor] : rest) {
    if (is_part(tensor)) {
      throw bad_input(
          "In {}, the tensor {} is part of a quantised matrix, but the checkpoint has no codes that use it.",
          tensor.file.string(), name);
    }
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

}  // namespace lockstep
