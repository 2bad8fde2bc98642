#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig qwen2(const ConfigReader& json) {
  return like_qwen(json, std::nullopt, /*qkv_bias=*/true, /*output_bias=*/false).build();
}

}  // namespace lockstep::families
