#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "engine/api/quant_format.h"

namespace lockstep {

/// Where quantisers keep their settings if config.json has no quantization_config: GPTQ, AWQ and ModelOpt.
inline constexpr std::array kQuantSettingsFiles = {"quantize_config.json", "quant_config.json", "hf_quant_config.json"};

/// One way in which a checkpoint may have quantised a matrix.
struct QuantScheme {
  Code code = Code::None;
  int group = 0;       ///< The inputs that share a scale. 0 means all.
  int block_rows = 1;  ///< The outputs that share a scale. 0 means all.
  bool symmetric = true;

  auto operator<=>(const QuantScheme&) const = default;
};

/// What a `qweight` holds, which its name does not tell.
enum class QweightLayout : uint8_t {
  None,
  Gptq,  ///< Its zero points are stored less one.
  GptqV2,
  Awq,
};

/// What a model says of its quantisation, less the lists of modules: the tensors of each matrix show its scheme.
struct QuantSettings {
  std::string file_name;
  std::set<QuantScheme> schemes;
  QweightLayout qweight = QweightLayout::None;
};

/// Nothing if the model does not say that it is quantised. Whatever Lockstep cannot run is bad input that names it.
std::optional<QuantSettings> read_quant_settings(const std::filesystem::path& folder);

}  // namespace lockstep
