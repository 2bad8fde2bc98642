#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig llama(const ConfigReader& json) { return like_llama(json, read_llama_biases(json)).build(); }

}  // namespace lockstep::families
