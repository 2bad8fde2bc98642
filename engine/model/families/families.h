#pragma once

#include "engine/model/config.h"
#include "engine/model/config_reader.h"

/// A family is one function from its config.json to a ModelConfig. config.cpp lists them.
namespace lockstep::families {

ModelConfig gpt2(const ConfigReader& json);
ModelConfig llama(const ConfigReader& json);

/// Keys that several families share.
Activation read_activation(const ConfigReader& json, const char* key, const char* fallback);
RotaryConfig read_rotary(const ConfigReader& json);

}  // namespace lockstep::families
