#pragma once

namespace lockstep::test {

/// The sizes of two public models, as far as planning reads them.
inline constexpr const char* kLlama8B = R"({"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096,
  "num_attention_heads": 32, "num_key_value_heads": 8, "intermediate_size": 14336, "vocab_size": 128256,
  "max_position_embeddings": 131072, "torch_dtype": "bfloat16"})";

inline constexpr const char* kLlama70B = R"({"model_type": "llama", "num_hidden_layers": 80, "hidden_size": 8192,
  "num_attention_heads": 64, "num_key_value_heads": 8, "intermediate_size": 28672, "vocab_size": 128256,
  "max_position_embeddings": 131072, "dtype": "bfloat16"})";

}  // namespace lockstep::test
