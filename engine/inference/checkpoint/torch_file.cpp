#include "engine/inference/checkpoint/torch_file.h"

#include <algorithm>
#include <array>
#include <map>

#include "engine/base/excerpt.h"
#include "engine/base/units.h"
#include "engine/inference/checkpoint/pickle.h"
#include "engine/inference/checkpoint/zip_archive.h"

namespace lockstep {
namespace {

using pickle::Kind;
using pickle::Value;

constexpr std::string_view kPickleStart = "\x80";
constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr int64_t kLegacyCountBytes = 8;
constexpr int64_t kMaxElements = int64_t{1} << 40;

constexpr std::string_view kOrderedDict = "collections.OrderedDict";
constexpr std::string_view kTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kParameter = "torch._utils._rebuild_parameter";
constexpr std::string_view kParameterWithState = "torch._utils._rebuild_parameter_with_state";
constexpr std::array kKnownFunctions = {kOrderedDict, kTensor, kParameter, kParameterWithState};

struct StorageType {
  std::string_view global;
  std::string_view name;
  int element_bytes;
  std::optional<DType> weight_type;
};

constexpr auto kStorageTypes = std::to_array<StorageType>({{"torch.FloatStorage", "float32", 4, DType::Float32},
                                                           {"torch.BFloat16Storage", "bfloat16", 2, DType::BFloat16},
                                                           {"torch.HalfStorage", "float16", 2, DType::Float16},
                                                           {"torch.DoubleStorage", "float64", 8},
                                                           {"torch.LongStorage", "int64", 8},
                                                           {"torch.IntStorage", "int32", 4},
                                                           {"torch.ShortStorage", "int16", 2},
                                                           {"torch.CharStorage", "int8", 1},
                                                           {"torch.ByteStorage", "uint8", 1},
                                                           {"torch.BoolStorage", "bool", 1}});

const StorageType* find_storage_type(std::string_view global) {
  const auto* type = std::ranges::find(kStorageTypes, global, &StorageType::global);
  return type != kStorageTypes.end() ? type : nullptr;
}

/// The elements that one or more tensors are views of.
struct Storage {
  std::string key;
  const StorageType* type = nullptr;
  int64_t elements = 0;

  int64_t bytes() const { return elements * type->element_bytes; }
};

/// Where each storage lies, by key.
using StoragePlaces = std::map<std::string, FileSpan>;

bool is_count(const Value* value) {
  return value->kind == Kind::Integer && value->integer >= 0 && value->integer <= kMaxElements;
}

bool is_name(const Value* value) { return value->kind == Kind::Text && is_tensor_name(value->text); }

bool is_call(const Value* value, std::string_view function) {
  return value->kind == Kind::Call && value->text == function;
}

std::optional<std::vector<int64_t>> read_counts(const Value* list) {
  if (list->kind != Kind::Sequence || list->parts.size() > kMaxDimensions) return std::nullopt;
  if (!std::ranges::all_of(list->parts, is_count)) return std::nullopt;
  std::vector<int64_t> counts;
  for (const Value* count : list->parts) counts.push_back(count->integer);
  return counts;
}

pickle::Document read_state(const BinaryFile& file, FileSpan span) {
  pickle::Document state = pickle::read(file, span);
  for (const Value& value : state.values) {
    if (value.kind == Kind::Global && find_storage_type(value.text) == nullptr &&
        std::ranges::count(kKnownFunctions, value.text) == 0) {
      throw bad_input("{} needs the Python object {}. Lockstep runs no pickled code, and reads only plain tensors.",
                      file.path().string(), excerpt(value.text));
    }
  }
  if (state.root->kind != Kind::Dictionary && !is_call(state.root, kOrderedDict)) {
    throw bad_input("{} does not hold a dictionary of tensors.", file.path().string());
  }
  return state;
}

/// ("storage", type, key, device, elements), and in a legacy file None, unless it is a view of another storage.
Storage read_storage(const BinaryFile& file, const Value& id) {
  const std::vector<const Value*>& parts = id.parts;
  const bool valid = id.kind == Kind::Persistent &&
                     (parts.size() == 5 || (parts.size() == 6 && parts[5]->kind == Kind::None)) &&
                     parts[0]->text == "storage" && find_storage_type(parts[1]->text) != nullptr && is_name(parts[2]) &&
                     is_count(parts[4]);
  if (!valid) throw file.damaged("a tensor has no valid storage");
  return {parts[2]->text, find_storage_type(parts[1]->text), parts[4]->integer};
}

/// Whether every element of a view is one of the storage's, and they can be counted.
bool fits(const StoredTensor& tensor, int64_t first, const Storage& storage) {
  __int128_t last = first;
  __int128_t elements = 1;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    last += __int128_t{tensor.shape[axis] - 1} * tensor.strides[axis];
    elements *= tensor.shape[axis];
    if (elements > kMaxElements) return false;
  }
  return elements == 0 || last < storage.elements;
}

/// The arguments are storage, first element, shape, strides, requires_grad, hooks and, rarely, flags.
StoredTensor read_tensor(const BinaryFile& file, const std::string& name, const std::vector<const Value*>& arguments,
                         const StoragePlaces& places) {
  const auto fault = [&](std::string_view what) { return file.damaged(fmt::format("tensor {} {}", name, what)); };
  if (arguments.size() < 4 || !is_count(arguments[1])) throw fault("has no valid offset");
  const auto shape = read_counts(arguments[2]);
  const auto strides = read_counts(arguments[3]);
  if (!shape || !strides || shape->size() != strides->size()) throw fault("has no valid shape");
  if (arguments.size() > 6 && !arguments[6]->items.empty()) {
    throw bad_input("{} stores tensor {} as a negated view. Call resolve_neg() on it and save it again.",
                    file.path().string(), name);
  }

  const Storage storage = read_storage(file, *arguments[0]);
  const auto place = places.find(storage.key);
  if (place == places.end()) throw fault("has no data");
  if (place->second.bytes != storage.bytes()) {
    throw fault(fmt::format("has a storage of {} bytes and needs {}", place->second.bytes, storage.bytes()));
  }
  const int64_t first = arguments[1]->integer;
  StoredTensor tensor{.name = name,
                      .file = file.path(),
                      .type_name = std::string(storage.type->name),
                      .type = storage.type->weight_type,
                      .shape = *shape,
                      .offset = place->second.offset + first * storage.type->element_bytes,
                      .strides = *strides};
  if (!fits(tensor, first, storage)) throw fault("reaches beyond its storage");
  return tensor;
}

/// Entries that are not tensors hold no weights, and are skipped.
std::vector<StoredTensor> read_tensors(const BinaryFile& file, const Value& dictionary, const StoragePlaces& places) {
  std::map<std::string_view, const Value*> entries;  // As in Python, the last of a name wins.
  for (size_t i = 0; i < dictionary.items.size(); i += 2) {
    if (!is_name(dictionary.items[i])) throw file.damaged("a key of its dictionary is not a name");
    entries[dictionary.items[i]->text] = dictionary.items[i + 1];
  }
  std::vector<StoredTensor> tensors;
  for (auto [name, value] : entries) {
    const bool is_parameter = is_call(value, kParameter) || is_call(value, kParameterWithState);
    if (is_parameter && !value->parts.empty()) value = value->parts.front();
    if (is_call(value, kTensor)) tensors.push_back(read_tensor(file, std::string(name), value->parts, places));
  }
  return tensors;
}

/// One folder of any name holds data.pkl, and each storage as data/KEY.
std::vector<StoredTensor> list_zipped(const BinaryFile& file) {
  constexpr std::string_view kStorageFolder = "data/";
  std::optional<FileSpan> state;
  StoragePlaces places;
  for (const auto& [path, span] : list_zip_members(file)) {
    const std::string name = path.substr(path.find('/') + 1);
    if (name == "data.pkl") state = span;
    if (name.starts_with(kStorageFolder)) places[name.substr(kStorageFolder.size())] = span;
    if (name == "byteorder" && file.read({span.offset, std::min<int64_t>(span.bytes, 7)}) != "little") {
      throw bad_input("{} is not little-endian. Load it in PyTorch here and save it again.", file.path().string());
    }
  }
  if (!state) throw bad_input("{} is a ZIP archive without data.pkl, so not a PyTorch file.", file.path().string());
  return read_tensors(file, *read_state(file, *state).root, places);
}

/// The storages follow the list of their keys, each after its number of elements. Only the state gives their types.
StoragePlaces place_legacy_storages(const BinaryFile& file, const pickle::Document& state,
                                    const pickle::Document& keys) {
  std::map<std::string, Storage> storages;
  for (const Value& value : state.values) {
    if (value.kind != Kind::Persistent) continue;
    const Storage storage = read_storage(file, value);
    storages.emplace(storage.key, storage);
  }
  StoragePlaces places;
  int64_t end = keys.end;
  for (const Value* key : keys.root->parts) {
    const auto storage = storages.find(key->text);
    if (storage == storages.end()) throw file.damaged("it lists a storage that no tensor uses");
    if (file.read_number<int64_t>(end) != storage->second.elements) {
      throw file.damaged(fmt::format("storage {} does not have the size that its tensors expect", key->text));
    }
    places[key->text] = {end + kLegacyCountBytes, storage->second.bytes()};
    end = places[key->text].end();
  }
  file.require_size(end);
  if (end < file.size_bytes()) throw file.damaged(format_bytes(file.size_bytes() - end) + " follow its last tensor");
  return places;
}

/// Five pickles come first: a magic number, a version, facts about the writer, the state, and the storages' keys.
std::vector<StoredTensor> list_legacy(const BinaryFile& file) {
  const auto from = [&](int64_t offset) { return FileSpan{offset, file.size_bytes() - offset}; };
  const pickle::Document magic = pickle::read(file, from(0));
  if (magic.root->text != kLegacyMagic) {
    throw bad_input("{} is a pickle that torch.save did not write.", file.path().string());
  }
  const int64_t version_end = pickle::read(file, from(magic.end)).end;
  const int64_t writer_end = pickle::read(file, from(version_end)).end;
  const pickle::Document state = read_state(file, from(writer_end));
  const pickle::Document keys = pickle::read(file, from(state.end));
  return read_tensors(file, *state.root, place_legacy_storages(file, state, keys));
}

}  // namespace

std::vector<StoredTensor> list_torch_tensors(const BinaryFile& file) {
  file.require_size(std::ssize(kZipMemberStart));
  if (file.starts_with(kZipMemberStart)) return list_zipped(file);
  if (file.starts_with(kPickleStart)) return list_legacy(file);
  throw bad_input("{} is not a PyTorch file.", file.path().string());
}

}  // namespace lockstep
