#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig mistral(const ConfigReader& json);

// It differs only in that transformers heeds its "layer_types".
ModelConfig ministral(const ConfigReader& json) { return mistral(json); }

}  // namespace lockstep::families
