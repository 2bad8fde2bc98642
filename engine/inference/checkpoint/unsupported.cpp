#include "engine/inference/checkpoint/unsupported.h"

#include <array>

#include "engine/base/error.h"
#include "engine/inference/checkpoint/adapter_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

struct Mark {
  const char* name;
  const char* method;
};

constexpr auto kTensorEndings = std::to_array<Mark>({{".q_weight", "EXL2"},
                                                     {".trellis", "EXL3"},
                                                     {".SCB", "bitsandbytes"},
                                                     {".absmax", "bitsandbytes"},
                                                     {".W_q", "HQQ"},
                                                     {".codebooks", "AQLM"},
                                                     {".biases", "MLX"}});

}  // namespace

Error adapter_as_model(const std::string& model) {
  return bad_input("{} holds a PEFT adapter ({}). Give it as --lora, and its base model as --model.", model,
                   kAdapterConfigFile);
}

void refuse_adapter_folder(const fs::path& folder) {
  if (std::error_code absent; fs::exists(folder / kAdapterConfigFile, absent)) throw adapter_as_model(folder.string());
}

Error unread_quantisation(std::string_view evidence, std::string_view method) {
  return bad_input("{} shows that the model is quantised with {}, which Lockstep does not read. It reads {}.", evidence,
                   method, kQuantMethodsRead);
}

void refuse_quantised_tensor(const StoredTensor& tensor) {
  for (const auto& [ending, method] : kTensorEndings) {
    if (tensor.name.ends_with(ending))
      throw unread_quantisation(fmt::format("The tensor {} in {}", tensor.name, tensor.file.string()), method);
  }
}

}  // namespace lockstep
