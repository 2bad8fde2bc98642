#include "engine/inference/model/tensor_table.h"

#include <algorithm>
#include <initializer_list>

#include <fmt/ranges.h>

#include "engine/base/error.h"
#include "engine/inference/checkpoint/checkpoint.h"

namespace lockstep {
namespace {

struct Geometry {
  int outputs;
  int inputs;  // 0 for a norm
  Range slice;
};

Geometry geometry(Module module, const ModelConfig& config, const ShardRanges& own) {
  const int hidden = config.hidden_size;
  const int head = config.head_size;
  switch (module) {
    case Module::TokenEmbedding:
    case Module::Head:
      return {config.vocabulary, config.embedding_size(), own.vocabulary};
    // These two are small, and every rank computes them whole rather than pass another collective.
    case Module::ProjectIn:
      return {hidden, config.embedding_size(), {0, hidden}};
    case Module::ProjectOut:
      return {config.embedding_size(), hidden, {0, config.embedding_size()}};
    case Module::QueryNorm:
    case Module::KeyNorm:
      return {head, 0, {0, head}};
    case Module::PositionEmbedding:
      return {config.position_offset + config.max_positions, hidden,
              Range{0, config.max_positions}.shifted(config.position_offset)};
    case Module::Query:
      return {config.query_heads * head, hidden, own.query_heads.scaled(head)};
    case Module::Key:
    case Module::Value:
      return {config.kv_heads * head, hidden, own.kv_heads.scaled(head)};
    case Module::AttentionOutput:
      return {hidden, config.query_heads * head, own.hidden};
    case Module::Gate:
    case Module::Up:
      return {config.mlp_size, hidden, own.mlp};
    case Module::Down:
      return {hidden, config.mlp_size, own.hidden};
    case Module::AttentionNorm:
    case Module::MlpNorm:
    case Module::FinalNorm:
      break;
  }
  return {hidden, 0, {0, hidden}};
}

bool is_layer_matrix(const LocalTensor& tensor) { return tensor.key.is_in_layer() && !tensor.is_vector(); }

int64_t padded_bytes(DType type, int outputs, int inputs) {
  const int64_t elements = int64_t{round_up(outputs, kTile)} * (inputs == 0 ? 1 : round_up(inputs, kTile));
  return round_up(elements * size_of(type), kBufferAlignment);
}

class TableBuilder {
 public:
  TableBuilder(const ModelConfig& config, DType type, const Shard& shard)
      : config_(config), type_(type), shard_(shard) {}

  /// Adds the weight and the bias that stack these modules, if the model has them.
  void add(std::initializer_list<Module> modules, int layer = 0) {
    if (!config_.has(*modules.begin())) return;
    table_.push_back(stack(modules, layer, false));
    add_bias(modules, layer);
  }

  void add_bias(std::initializer_list<Module> modules, int layer = 0) {
    if (config_.modules.at(*modules.begin()).has_bias) table_.push_back(stack(modules, layer, true));
  }

  std::vector<LocalTensor> take() { return std::move(table_); }

 private:
  /// A tied head shares only its weight.
  const StoredModule& stored_as(Module module, bool bias) const {
    return config_.modules.at(module == Module::Head && config_.tied_head && !bias ? Module::TokenEmbedding : module);
  }

  LocalTensor stack(std::initializer_list<Module> modules, int layer, bool bias) const {
    LocalTensor tensor{.key = {*modules.begin(), layer, bias}};
    for (const Module module : modules) {
      const StoredModule& stored = stored_as(module, bias);
      const Geometry whole = geometry(module, config_, shard_.own());
      tensor.inputs = bias ? 0 : whole.inputs;
      TensorPiece piece{.name = fmt::format(fmt::runtime(stored.name), layer) + (bias ? ".bias" : ".weight"),
                        .stored_shape = {int64_t{whole.outputs} * stored.fused_count},
                        .transposed = stored.transposed && !tensor.is_vector(),
                        .outputs = whole.slice.shifted(whole.outputs * stored.fused_index),
                        .local_begin = tensor.outputs};
      if (!tensor.is_vector()) {
        piece.stored_shape.insert(piece.transposed ? piece.stored_shape.begin() : piece.stored_shape.end(),
                                  whole.inputs);
      }
      tensor.outputs += whole.slice.size();
      tensor.pieces.push_back(std::move(piece));
    }
    tensor.type = tensor.is_vector() ? DType::Float32 : type_;
    // A rank whose slice is empty has nothing to offload.
    tensor.offloaded = is_layer_matrix(tensor) && tensor.outputs > 0 && shard_.offloads(layer);
    if (is_layer_matrix(tensor) && shard_.int8_weights) tensor.type = DType::Int8;
    return tensor;
  }

  const ModelConfig& config_;
  DType type_;
  const Shard& shard_;
  std::vector<LocalTensor> table_;
};

std::string weight_name(const ModelConfig& config, Module module) {
  return std::string(config.modules.at(module).name) + ".weight";
}

const StoredTensor* find_named(const Checkpoint& checkpoint, const ModelConfig& config, const std::string& name) {
  const StoredTensor* stored = checkpoint.find(std::string(config.base_prefix) + name);
  return stored != nullptr ? stored : checkpoint.find(name);
}

}  // namespace

int64_t LocalTensor::bytes() const {
  return padded_bytes(type, outputs, inputs) + (type == DType::Int8 ? padded_bytes(DType::Float32, outputs, 0) : 0);
}

MatrixView LocalTensor::view(void* memory) const {
  if (is_vector()) return {memory, type, 1, outputs, round_up(outputs, kTile)};
  return {memory, type, outputs, inputs, round_up(inputs, kTile)};
}

MatrixView LocalTensor::scales(void* memory) const {
  if (type != DType::Int8) return {};
  return LocalTensor{.outputs = outputs}.view(static_cast<std::byte*>(memory) + padded_bytes(type, outputs, inputs));
}

WeightBytes count_bytes(std::span<const LocalTensor> table) {
  const auto first = std::ranges::find_if(table, is_layer_matrix);
  WeightBytes bytes;
  for (const LocalTensor& tensor : table) {
    (tensor.offloaded ? bytes.host : bytes.resident) += tensor.bytes();
    if (is_layer_matrix(tensor) && tensor.key.layer == first->key.layer) bytes.layer += tensor.bytes();
  }
  bytes.slots = std::min(bytes.host, kFetchSlots * bytes.layer);
  return bytes;
}

Module head_module(const ModelConfig& config, const Shard& shard) {
  return config.tied_head && shard.starts_model() ? Module::TokenEmbedding : Module::Head;
}

std::vector<LocalTensor> tensor_table(const ModelConfig& config, DType type, const Shard& shard) {
  TableBuilder table(config, type, shard);
  if (shard.starts_model()) {
    table.add({Module::TokenEmbedding});
    table.add({Module::PositionEmbedding});
    table.add({Module::ProjectIn});
  }
  for (int layer = shard.layers.begin; layer < shard.layers.end; ++layer) {
    table.add({Module::AttentionNorm}, layer);
    table.add({Module::Query, Module::Key, Module::Value}, layer);
    for (const Module module : {Module::QueryNorm, Module::KeyNorm, Module::AttentionOutput, Module::MlpNorm,
                                Module::Gate, Module::Up, Module::Down}) {
      table.add({module}, layer);
    }
  }
  if (shard.ends_model(config)) {
    table.add({Module::FinalNorm});
    table.add({Module::ProjectOut});
    if (head_module(config, shard) == Module::Head) {
      table.add({Module::Head});
    } else {
      table.add_bias({Module::Head});
    }
  }
  return table.take();
}

const StoredTensor* find_weight(const Checkpoint& checkpoint, const ModelConfig& config, Module module) {
  const StoredTensor* stored = find_named(checkpoint, config, weight_name(config, module));
  return stored != nullptr && !stored->is_empty() ? stored : nullptr;
}

const StoredTensor& find_stored(const Checkpoint& checkpoint, const ModelConfig& config, const TensorPiece& piece) {
  const StoredTensor* stored = find_named(checkpoint, config, piece.name);
  // Of two tied weights, a writer may keep either.
  if (stored == nullptr && config.tied_head && piece.name == weight_name(config, Module::TokenEmbedding)) {
    stored = find_weight(checkpoint, config, Module::Head);
  }
  if (stored == nullptr && piece.name == weight_name(config, Module::Head)) {
    throw bad_input(
        "The checkpoint lacks the tensor {}, which its config.json calls for. If the model's head is its embedding, "
        "set \"tie_word_embeddings\" to true there.",
        piece.name);
  }
  if (stored == nullptr) {
    throw bad_input("The checkpoint lacks the tensor {}, which its config.json calls for.", piece.name);
  }
  if (stored->shape != piece.stored_shape) {
    throw bad_input("In {}, the tensor {} has the shape [{}], but config.json calls for [{}].", stored->file.string(),
                    stored->name, fmt::join(stored->shape, ", "), fmt::join(piece.stored_shape, ", "));
  }
  if (!stored->type) {
    throw bad_input("In {}, the tensor {} is of type {}. Lockstep reads float32, bfloat16 and float16.",
                    stored->file.string(), stored->name, stored->type_name);
  }
  return *stored;
}

}  // namespace lockstep
