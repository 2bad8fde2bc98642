#include "engine/inference/checkpoint/safetensors.h"

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/json.h"
#include "engine/base/units.h"

namespace lockstep {
namespace {

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

struct ElementType {
  std::string_view name;
  int bytes;
  std::optional<DType> weight_type;
};

constexpr auto kElementTypes = std::to_array<ElementType>({{"F32", 4, DType::Float32},
                                                           {"BF16", 2, DType::BFloat16},
                                                           {"F16", 2, DType::Float16},
                                                           {"F64", 8},
                                                           {"I64", 8},
                                                           {"U64", 8},
                                                           {"I32", 4},
                                                           {"U32", 4},
                                                           {"I16", 2},
                                                           {"U16", 2},
                                                           {"I8", 1},
                                                           {"U8", 1},
                                                           {"BOOL", 1},
                                                           {"F8_E4M3", 1},
                                                           {"F8_E5M2", 1}});

/// A tensor and the end of its bytes in the file.
struct Entry {
  StoredTensor tensor;
  int64_t end = 0;
};

std::optional<std::vector<int64_t>> read_counts(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || list->size() > kMaxDimensions) return std::nullopt;
  std::vector<int64_t> counts;
  for (const Json& count : *list) {
    if (!count.is_number_unsigned() || count.get<uint64_t>() > kMaxFileOffset) return std::nullopt;
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

bool fills(const std::vector<int64_t>& shape, int element_bytes, int64_t stored_bytes) {
  int64_t bytes = element_bytes;
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) return false;
  }
  return bytes == stored_bytes;
}

Entry read_entry(const BinaryFile& file, const std::string& name, const Json& entry, int64_t data_start) {
  const auto fault = [&](std::string_view what) {
    return file.damaged(fmt::format("tensor {} {}", excerpt(name), what));
  };
  if (!is_tensor_name(name))
    throw fault(fmt::format("has a name of more than {} bytes, or with control characters", kMaxNameBytes));
  const auto type_name = entry.find("dtype");
  if (type_name == entry.end() || !type_name->is_string()) throw fault("has no dtype");
  const auto shape = read_counts(entry, "shape");
  if (!shape) throw fault(fmt::format("has no valid shape of up to {} dimensions", kMaxDimensions));
  const auto offsets = read_counts(entry, "data_offsets");
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back()) throw fault("has no valid data_offsets");

  StoredTensor tensor{name,         file.path(), excerpt(type_name->get_ref<const std::string&>()),
                      std::nullopt, *shape,      data_start + offsets->front()};
  const int64_t stored_bytes = offsets->back() - offsets->front();
  if (const auto* type = std::ranges::find(kElementTypes, tensor.type_name, &ElementType::name);
      type != kElementTypes.end()) {
    if (!fills(*shape, type->bytes, stored_bytes)) {
      throw fault(
          fmt::format("has {} bytes, which do not match {} {}", stored_bytes, type->name, entry.at("shape").dump()));
    }
    tensor.type = type->weight_type;
  }
  return {std::move(tensor), data_start + offsets->back()};
}

std::string read_header(const BinaryFile& file) {
  const auto length = file.read_number<uint64_t>(0);
  std::string header = length <= kMaxHeaderBytes ? file.read({kLengthBytes, static_cast<int64_t>(length)}) : "";
  if (!header.starts_with('{')) {
    throw bad_input("{} is not a safetensors file: it does not start with a JSON header of up to {} bytes.",
                    file.path().string(), format_count(kMaxHeaderBytes));
  }
  return header;
}

}  // namespace

int safetensors_element_bytes(std::string_view type_name) {
  return kElementTypes.at(std::ranges::find(kElementTypes, type_name, &ElementType::name) - kElementTypes.begin())
      .bytes;
}

std::vector<StoredTensor> list_safetensors(const BinaryFile& file) {
  const std::string text = read_header(file);
  const int64_t data_start = kLengthBytes + std::ssize(text);
  const Json header = parse_json(text, "The header of " + file.path().string());

  std::vector<Entry> entries;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") entries.push_back(read_entry(file, name, entry, data_start));
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.tensor.offset, entry.end); });

  std::vector<StoredTensor> tensors;
  int64_t covered = data_start;
  for (auto& [tensor, end] : entries) {
    if (tensor.offset < covered) {
      throw file.damaged(fmt::format("tensors {} and {} overlap", tensors.back().name, tensor.name));
    }
    if (tensor.offset > covered) throw file.damaged("there is a gap before tensor " + tensor.name);
    covered = end;
    tensors.push_back(std::move(tensor));
  }
  file.require_size(covered);
  if (covered < file.size_bytes()) {
    throw file.damaged(format_bytes(file.size_bytes() - covered) + " follow its last tensor");
  }
  return tensors;
}

}  // namespace lockstep
