#include "engine/inference/checkpoint/quantised/settings.h"

#include <algorithm>
#include <initializer_list>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/inference/checkpoint/config_reader.h"
#include "engine/inference/checkpoint/unsupported.h"
#include "engine/os/model_files.h"

namespace lockstep {
namespace {

constexpr size_t kMaxSchemes = 64;
constexpr int kGroupMultiple = 32;

constexpr QuantScheme kNvfp4{Code::E2M1, 16};
constexpr QuantScheme kMxfp4{Code::E2M1, 32};
constexpr QuantScheme kFp8ByTensor{Code::E4M3, 0, 0};
constexpr QuantScheme kFp8ByRow{Code::E4M3, 0, 1};

/// One of `choices`, in any case, or the first if the key is absent.
std::string_view read_choice(const ConfigReader& json, const char* key,
                             std::initializer_list<std::string_view> choices) {
  const std::string given = ascii_lowercase(json.text(key, std::string(*choices.begin())));
  const auto* choice = std::ranges::find(choices, given, ascii_lowercase);
  if (choice == choices.end()) json.refuse(key, fmt::format("{}", fmt::join(choices, ", ")));
  return *choice;
}

void refuse_if_set(const ConfigReader& json, const char* key, std::string_view supported) {
  if (json.has(key)) json.refuse(key, supported);
}

[[noreturn]] void refuse_act_order(const ConfigReader& json, const char* key) {
  json.refuse(key, "groups of consecutive inputs, and so not act-order");
}

Code read_integer_code(const ConfigReader& json, const char* key, std::optional<int> fallback) {
  const int bits = json.size(key, fallback);
  if (bits != 4 && bits != 8) json.refuse(key, "integers of 4 or 8 bits");
  return bits == 4 ? Code::Int4 : Code::Int8;
}

int read_group(const ConfigReader& json, const char* key, int fallback) {
  const int group = json.is_unset(key) ? 0 : json.count(key).value_or(fallback);
  if (group % kGroupMultiple != 0) json.refuse(key, "groups of a multiple of 32 inputs, or whole rows");
  return group;
}

QuantScheme read_block(const ConfigReader& json, const char* key, Code code) {
  const std::vector<int> sides = json.counts(key);
  if (sides.size() != 2 || sides[0] == 0 || sides[1] == 0 || sides[1] % kGroupMultiple != 0) {
    json.refuse(key, "blocks of [outputs, inputs], with a multiple of 32 inputs");
  }
  return {code, sides[1], sides[0]};
}

/// The keys that GPTQ and auto-round have for the whole model, and again for the modules that differ from it.
void read_grouped_schemes(const ConfigReader& json, const char* overrides, QuantSettings& settings) {
  const auto read = [&](const ConfigReader& keys, std::optional<int> bits, const QuantScheme& usual) {
    const QuantScheme scheme{.code = read_integer_code(keys, "bits", bits),
                             .group = read_group(keys, "group_size", usual.group),
                             .symmetric = keys.flag("sym", usual.symmetric)};
    // With static groups, or one for the row, the order of quantising leaves no trace.
    if (keys.flag("desc_act", false) && scheme.group > 0 && !json.flag("static_groups", false)) {
      refuse_act_order(keys, "desc_act");
    }
    read_choice(keys, "data_type", {"int", "int_sym", "int_asym"});
    settings.schemes.insert(scheme);
    return scheme;
  };
  const QuantScheme usual = read(json, std::nullopt, {.group = 128});
  for (const ConfigReader& module : json.sections(overrides)) {
    const bool is_left_alone = module.count("bits").value_or(0) >= 16;
    if (!is_left_alone) read(module, bits_of(usual.code), usual);
  }
}

void read_gptq(const ConfigReader& json, QuantSettings& settings) {
  refuse_if_set(json, "is_marlin_format", "GPTQ's own layout");
  refuse_if_set(json, "rotation", "weights without transforms");
  const bool is_v2 = read_choice(json, json.either("checkpoint_format", "format"), {"gptq", "gptq_v2"}) == "gptq_v2";
  settings.qweight = is_v2 ? QweightLayout::GptqV2 : QweightLayout::Gptq;
  read_grouped_schemes(json, "dynamic", settings);
}

void read_auto_round(const ConfigReader& json, QuantSettings& settings) {
  for (const char* key : {"rotation_config", "hadamard_config"}) refuse_if_set(json, key, "weights without transforms");
  // Releases before packing_format named it in backend.
  const std::string_view packing = read_choice(
      json, json.text("backend", "auto") == "auto" ? "packing_format" : json.either("packing_format", "backend"),
      {"auto_round:auto_gptq", "auto_round:gptq", "auto_round:auto_awq", "auto_round:awq", "auto_round",
       "auto_round:gptqmodel", "auto_round:gptq:exllamav2", "auto_round:gptq:tritonv2"});
  const bool is_v1 = packing.ends_with("gptq") || packing.starts_with("auto_round:gptq:");
  settings.qweight = is_v1 ? QweightLayout::Gptq : QweightLayout::GptqV2;
  if (packing.ends_with("awq")) settings.qweight = QweightLayout::Awq;
  read_grouped_schemes(json, "extra_config", settings);
}

void read_awq(const ConfigReader& json, QuantSettings& settings) {
  for (const char* key : {"version", "format", "checkpoint_format"}) read_choice(json, key, {"gemm"});
  if (json.text("backend", "") == "llm-awq") json.refuse("backend", "AutoAWQ's layout");
  const char* bits = json.either("bits", "w_bit");
  if (json.size(bits) != 4) json.refuse(bits, "AWQ with 4 bits");
  settings.qweight = QweightLayout::Awq;
  settings.schemes.insert({.code = Code::Int4,
                           .group = read_group(json, json.has("w_bit") ? "q_group_size" : "group_size", 128),
                           .symmetric = !json.flag("zero_point", true)});
}

QuantScheme read_compressed_scheme(const ConfigReader& json) {
  if (const Json* order = json.find_set("actorder"); order != nullptr && *order != "weight" && *order != "static") {
    refuse_act_order(json, "actorder");
  }
  const bool symmetric = json.flag("symmetric", true);
  Code code = Code::E4M3;
  if (read_choice(json, "type", {"int", "float"}) == "int") {
    code = read_integer_code(json, "num_bits", 8);
  } else if (!symmetric) {
    json.refuse("symmetric", "floats without zero points");
  } else if (json.size("num_bits", 8) == 4) {
    const int group = json.size("group_size");
    if (group != kNvfp4.group && group != kMxfp4.group) json.refuse("group_size", "16 for NVFP4, and 32 for MXFP4");
    return {Code::E2M1, group};
  } else if (json.size("num_bits", 8) != 8) {
    json.refuse("num_bits", "floats of 4 or 8 bits");
  }

  const std::string_view strategy = read_choice(json, "strategy", {"group", "channel", "tensor", "block"});
  QuantScheme scheme{code};
  if (strategy == "group") scheme.group = read_group(json, "group_size", 0);
  if (strategy == "tensor") scheme.block_rows = 0;
  if (strategy == "block") scheme = read_block(json, "block_structure", code);
  scheme.symmetric = symmetric;
  return scheme;
}

void read_compressed_tensors(const ConfigReader& json, QuantSettings& settings) {
  refuse_if_set(json, "transform_config", "weights without transforms");
  // A dense one only counts the zeros among ordinary tensors.
  if (const auto sparsity = json.section("sparsity_config"); sparsity && sparsity->text("format", "") != "dense") {
    json.refuse("sparsity_config", "weights that are stored dense");
  }
  const auto check_format = [](const ConfigReader& keys) {
    read_choice(keys, "format",
                {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "nvfp4-pack-quantized",
                 "mxfp4-pack-quantized", "mixed-precision", "dense"});
  };
  check_format(json);
  for (const ConfigReader& group : json.sections("config_groups")) {
    check_format(group);
    if (const auto weights = group.section("weights")) settings.schemes.insert(read_compressed_scheme(*weights));
  }
}

void read_fp8(const ConfigReader& json, QuantSettings& settings) {
  read_choice(json, "fmt", {"e4m3"});
  settings.schemes = {kFp8ByTensor, kFp8ByRow};
  if (json.has("weight_block_size")) settings.schemes = {read_block(json, "weight_block_size", Code::E4M3)};
}

void read_modelopt(const ConfigReader& json, QuantSettings& settings) {
  const auto check_algorithm = [](const ConfigReader& keys) {
    read_choice(keys, "quant_algo", {"NVFP4", "W4A16_NVFP4", "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "MIXED_PRECISION"});
  };
  const ConfigReader keys = json.section("quantization").value_or(json);
  check_algorithm(keys);
  std::ranges::for_each(keys.sections("quantized_layers"), check_algorithm);
  settings.schemes = {kNvfp4, kFp8ByTensor, kFp8ByRow};
}

void read_mxfp4(const ConfigReader& /*json*/, QuantSettings& settings) { settings.schemes = {kMxfp4}; }

struct Method {
  std::string_view name;
  void (*read)(const ConfigReader&, QuantSettings&);
};

constexpr auto kMethods = std::to_array<Method>({{"compressed-tensors", read_compressed_tensors},
                                                 {"awq", read_awq},
                                                 {"gptq", read_gptq},
                                                 {"auto-round", read_auto_round},
                                                 {"intel/auto-round", read_auto_round},
                                                 {"fp8", read_fp8},
                                                 {"modelopt", read_modelopt},
                                                 {"modelopt_fp4", read_modelopt},
                                                 {"modelopt_mixed", read_modelopt},
                                                 {"mxfp4", read_mxfp4}});

/// The quant_method of each of kQuantSettingsFiles, unless it names one.
constexpr std::array<const char*, kQuantSettingsFiles.size()> kMethodOfFile = {"gptq", "awq", "modelopt"};

QuantSettings read_settings(const ConfigReader& json, const char* file_name, std::optional<std::string> usual_method) {
  if (json.has("load_in_4bit") || json.has("load_in_8bit")) throw unread_quantisation(file_name, "bitsandbytes");
  if (json.has("quant_algo")) usual_method = "modelopt";
  const std::string name = ascii_lowercase(json.text("quant_method", std::move(usual_method)));
  const auto* method = std::ranges::find(kMethods, name, &Method::name);
  if (method == kMethods.end()) json.refuse("quant_method", kQuantMethodsRead);

  QuantSettings settings{file_name};
  method->read(json, settings);
  if (settings.schemes.size() > kMaxSchemes) {
    throw bad_input("{} names more than {} ways to quantise a matrix.", file_name, kMaxSchemes);
  }
  return settings;
}

}  // namespace

std::optional<QuantSettings> read_quant_settings(const std::filesystem::path& folder) {
  constexpr const char* kConfig = "config.json";
  if (is_listed(folder / kConfig)) {
    const ConfigReader config(read_model_file(folder / kConfig, kMaxConfigBytes), kConfig);
    if (const Json* mlx = config.find_set("quantization"); mlx != nullptr && mlx->contains("group_size")) {
      throw unread_quantisation(kConfig, "MLX");
    }
    for (const ConfigReader& level : {config, config.section("text_config").value_or(config)}) {
      if (const auto json = level.section("quantization_config")) return read_settings(*json, kConfig, std::nullopt);
    }
    // The older name also stands in models that are only pruned.
    if (const auto json = config.section("compression_config"); json && json->has("config_groups")) {
      return read_settings(*json, kConfig, "compressed-tensors");
    }
  }
  for (size_t index = 0; index < kQuantSettingsFiles.size(); ++index) {
    const char* name = kQuantSettingsFiles[index];
    if (is_listed(folder / name))
      return read_settings({read_model_file(folder / name), name}, name, kMethodOfFile[index]);
  }
  return std::nullopt;
}

}  // namespace lockstep
