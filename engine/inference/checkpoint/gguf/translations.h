#pragma once

#include "engine/base/json.h"
#include "engine/inference/checkpoint/gguf/model.h"

/// From a file's metadata to the config.json of its family. Each adds to a config that has the architecture's usual
/// "model_type", and refuses by name whatever would change the arithmetic unseen.
namespace lockstep::gguf {

void translate_llama(const Model& model, Json& config);
void translate_mistral3(const Model& model, Json& config);
void translate_smollm3(const Model& model, Json& config);
void translate_phi3(const Model& model, Json& config);
void translate_granite(const Model& model, Json& config);
void translate_gpt2(const Model& model, Json& config);
void translate_qwen3_moe(const Model& model, Json& config);
void translate_qwen3_5(const Model& model, Json& config);
void translate_gemma3(const Model& model, Json& config);
void translate_gemma4(const Model& model, Json& config);
void translate_gpt_oss(const Model& model, Json& config);
void translate_glm4_moe(const Model& model, Json& config);

}  // namespace lockstep::gguf
