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

inline constexpr const char* kQwen3Moe30B = R"({"model_type": "qwen3_moe", "num_hidden_layers": 48, "head_dim": 128,
  "norm_topk_prob": true, "dtype": "bfloat16"})";

inline constexpr const char* kQwen3Moe235B = R"({"model_type": "qwen3_moe", "num_hidden_layers": 94, "head_dim": 128,
  "hidden_size": 4096, "num_attention_heads": 64, "moe_intermediate_size": 1536, "dtype": "bfloat16"})";

inline constexpr const char* kQwen35Dense27B = R"({"model_type": "qwen3_5", "dtype": "bfloat16", "text_config": {
  "num_hidden_layers": 64, "hidden_size": 5120, "intermediate_size": 17408, "num_attention_heads": 24,
  "linear_num_value_heads": 48, "max_position_embeddings": 262144}})";

inline constexpr const char* kQwen35Moe35B = R"({"model_type": "qwen3_5_moe_text", "dtype": "bfloat16"})";

inline constexpr const char* kGemma4Dense31B = R"({"model_type": "gemma4_text", "num_hidden_layers": 60,
  "hidden_size": 5376, "intermediate_size": 21504, "num_attention_heads": 32, "num_key_value_heads": 16,
  "attention_k_eq_v": true, "num_global_key_value_heads": 4, "sliding_window": 1024, "hidden_size_per_layer_input": 0,
  "dtype": "bfloat16"})";

inline constexpr const char* kGemma4Moe26B = R"({"model_type": "gemma4_text", "hidden_size": 2816,
  "intermediate_size": 2112, "num_attention_heads": 16, "num_key_value_heads": 8, "attention_k_eq_v": true,
  "num_global_key_value_heads": 2, "sliding_window": 1024, "hidden_size_per_layer_input": 0, "enable_moe_block": true,
  "num_experts": 128, "top_k_experts": 8, "moe_intermediate_size": 704, "dtype": "bfloat16"})";

inline constexpr const char* kGptOss20B = R"({"model_type": "gpt_oss", "num_hidden_layers": 24, "num_local_experts": 32,
  "quantization_config": {"quant_method": "mxfp4"}})";

inline constexpr const char* kGptOss120B =
    R"({"model_type": "gpt_oss", "quantization_config": {"quant_method": "mxfp4"}})";

/// These three have their families' default sizes.
inline constexpr const char* kLlama7B = R"({"model_type": "llama"})";
inline constexpr const char* kMistral7B = R"({"model_type": "mistral", "vocab_size": 32768, "sliding_window": null})";
inline constexpr const char* kGptJ6B = R"({"model_type": "gptj"})";

}  // namespace lockstep::test
