#include "engine/inference/checkpoint/unsupported.h"

#include <array>

#include "engine/base/error.h"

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

void refuse_marked_model(const std::string& model, const std::function<bool(const std::string& file)>& has_file) {
  if (has_file("adapter_config.json")) {
    throw bad_input("{} holds a PEFT adapter (adapter_config.json). Give it as --lora, and its base model as --model.",
                    model);
  }
}

void refuse_unsupported_files(const fs::path& path) {
  std::error_code absent;
  const auto has_file = [&](const std::string& file) { return fs::exists(path / file, absent); };
  refuse_marked_model(path.string(), has_file);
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
