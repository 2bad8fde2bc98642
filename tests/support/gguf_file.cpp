#include "tests/support/gguf_file.h"

#include <ranges>

#include "engine/base/range.h"

namespace lockstep::test {
namespace {

template <typename Number>
void put_number(std::string& out, Number value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void put_string(std::string& out, const std::string& text) {
  put_number<uint64_t>(out, text.size());
  out += text;
}

uint32_t gguf_type_of(const Json& value) {
  if (value.is_array()) return 9;
  if (value.is_string()) return 8;
  if (value.is_boolean()) return 7;
  return value.is_number_float() ? 6 : 5;
}

void put_value(std::string& out, const Json& value) {
  if (value.is_array()) {
    put_number(out, gguf_type_of(value.at(0)));
    put_number<uint64_t>(out, value.size());
    for (const Json& element : value) put_value(out, element);
  } else if (value.is_string()) {
    put_string(out, value.get<std::string>());
  } else if (value.is_boolean()) {
    put_number(out, value.get<bool>());
  } else if (value.is_number_float()) {
    put_number(out, value.get<float>());
  } else {
    put_number(out, value.get<int32_t>());
  }
}

void pad_to_alignment(std::string& out) { out.resize(round_up<size_t>(out.size(), 32)); }

}  // namespace

GgufFile GgufFile::tiny_llama() {
  GgufFile file;
  file.keys = {{"general.architecture", "llama"},
               {"llama.block_count", 1},
               {"llama.context_length", 64},
               {"llama.embedding_length", 32},
               {"llama.feed_forward_length", 32},
               {"llama.attention.head_count", 2},
               {"llama.attention.layer_norm_rms_epsilon", 1e-5}};
  const auto matrix = [](int rows) { return Tensor{{rows, 32}, 8, std::string(size_t{34} * rows, '\0')}; };
  file.tensors["token_embd.weight"] = matrix(8);
  for (const char* module : {"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"}) {
    file.tensors[std::string("blk.0.") + module + ".weight"] = matrix(32);
  }
  for (const char* norm : {"blk.0.attn_norm.weight", "blk.0.ffn_norm.weight", "output_norm.weight"}) {
    file.tensors[norm] = {{32}, 0, std::string(32 * sizeof(float), '\0')};
  }
  return file;
}

std::string GgufFile::bytes() const {
  std::string header = "GGUF";
  put_number(header, version);
  put_number<uint64_t>(header, tensors.size());
  put_number<uint64_t>(header, keys.size());
  for (const auto& [key, value] : keys.items()) {
    put_string(header, key);
    put_number(header, gguf_type_of(value));
    put_value(header, value);
  }
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    pad_to_alignment(data);
    put_string(header, name);
    put_number(header, static_cast<uint32_t>(tensor.shape.size()));
    for (const int64_t extent : tensor.shape | std::views::reverse) put_number(header, extent);
    put_number(header, tensor.type);
    put_number<int64_t>(header, tensor.offset.value_or(std::ssize(data)));
    data += tensor.data;
  }
  pad_to_alignment(header);
  return header + data;
}

}  // namespace lockstep::test
