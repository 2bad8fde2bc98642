#pragma once

namespace lockstep::test {

/// The sizes of public models, as far as planning reads them.
inline constexpr const char* kLlama8B = R"({"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096,
  "num_attention_heads": 32, "num_key_value_heads": 8, "intermediate_size": 14336, "vocab_size": 128256,
  "max_position_embeddings": 131072, "torch_dtype": "bfloat16"})";

inline constexpr const char* kLlama70B = R"({"model_type": "llama", "num_hidden_layers": 80, "hidden_size": 8192,
  "num_attention_heads": 64, "num_key_value_heads": 8, "intermediate_size": 28672, "vocab_size": 128256,
  "max_position_embeddings": 131072, "dtype": "bfloat16"})";

inline constexpr const char* kLlama1B = R"({"model_type": "llama", "num_hidden_layers": 16, "hidden_size": 2048,
  "num_key_value_heads": 8, "intermediate_size": 8192, "vocab_size": 128256, "tie_word_embeddings": true})";

inline constexpr const char* kQwen32B = R"({"model_type": "qwen2", "num_hidden_layers": 64, "hidden_size": 5120,
  "num_attention_heads": 40, "num_key_value_heads": 8, "intermediate_size": 27648, "vocab_size": 152064})";

inline constexpr const char* kGptNeo3B = R"({"model_type": "gpt_neo", "num_layers": 32, "hidden_size": 2560,
  "num_heads": 20, "attention_types": [[["global", "local"], 16]]})";

/// These three have their families' default sizes.
inline constexpr const char* kLlama7B = R"({"model_type": "llama"})";
inline constexpr const char* kMistral7B = R"({"model_type": "mistral", "vocab_size": 32768, "sliding_window": null})";
inline constexpr const char* kGptJ6B = R"({"model_type": "gptj"})";

}  // namespace lockstep::test
