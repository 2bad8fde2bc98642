#include "engine/inference/model/families/common/qwen.h"

namespace lockstep::families {

ModelConfig qwen3_5(const ConfigReader& json) {
  const QwenHybrid hybrid = like_qwen3_5(json, {.kv_heads = 4, .mlp_size = 12288, .vocabulary = 248320});
  return hybrid.build({});
}

}  // namespace lockstep::families
