#include "engine/inference/checkpoint/unsupported.h"

#include <algorithm>
#include <array>

#include "engine/base/error.h"
#include "engine/inference/checkpoint/weight_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

struct Mark {
  const char* name;
  const char* method;
};

constexpr auto kMarkingFiles = std::to_array<Mark>({{"quantize_config.json", "GPTQ"}, {"quant_config.json", "AWQ"}});

constexpr auto kTensorEndings = std::to_array<Mark>({{".qweight", "GPTQ or AWQ"},
                                                     {".q_weight", "EXL2"},
                                                     {".SCB", "bitsandbytes"},
                                                     {".absmax", "bitsandbytes"},
                                                     {".weight_packed", "compressed-tensors"},
                                                     {".weight_scale", "FP8 or INT8"},
                                                     {".weight_scale_inv", "FP8"},
                                                     {".scales", "GPTQ, AWQ or MLX"}});

Error quantised(const std::string& what, std::string_view method, std::string_view evidence) {
  return bad_input("{} is quantised ({}: it has {}). Use the original model, in float32, bfloat16 or float16.", what,
                   method, evidence);
}

void refuse_gguf(const fs::path& file) {
  if (file.extension() != ".gguf") return;
  throw bad_input("{} is a GGUF file, which Lockstep does not read. Use the model that it was converted from.",
                  file.string());
}

}  // namespace

void refuse_marked_model(const std::string& model, const std::function<bool(const std::string& file)>& has_file) {
  if (has_file("adapter_config.json")) {
    throw bad_input(
        "{} holds a PEFT adapter (adapter_config.json), which Lockstep does not apply. Merge it into its base model "
        "with merge_and_unload(), and save the result in a folder of its own.",
        model);
  }
  for (const auto& [file, method] : kMarkingFiles) {
    if (has_file(file)) throw quantised(model, method, file);
  }
}

void refuse_unsupported_files(const fs::path& path) {
  std::error_code absent;
  if (fs::is_regular_file(path, absent)) refuse_gguf(path);
  const auto has_file = [&](const std::string& file) { return fs::exists(path / file, absent); };
  refuse_marked_model(path.string(), has_file);
  // A converter often leaves its GGUF file beside the original weights.
  if (std::ranges::any_of(kWeightLayouts, has_file, &WeightLayout::file)) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, absent)) refuse_gguf(entry.path());
}

void refuse_quantised_tensor(const StoredTensor& tensor) {
  for (const auto& [ending, method] : kTensorEndings) {
    if (tensor.name.ends_with(ending)) throw quantised(tensor.file.string(), method, "tensor " + tensor.name);
  }
}

}  // namespace lockstep
