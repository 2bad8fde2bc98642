#include "engine/inference/checkpoint/model_path.h"

#include "engine/inference/checkpoint/gguf/config.h"
#include "engine/inference/checkpoint/gguf/file_names.h"
#include "engine/os/model_files.h"

namespace lockstep {

namespace fs = std::filesystem;

bool is_model_path(const fs::path& path) {
  std::error_code absent;
  return gguf::is_gguf(path) ? fs::exists(path, absent) : fs::is_directory(path, absent);
}

fs::path canonical_model_path(const fs::path& model) {
  if (!gguf::is_gguf(model)) return fs::canonical(model);
  return fs::canonical(fs::absolute(model).parent_path()) / model.filename();
}

std::string read_model_config(const fs::path& model) {
  return gguf::is_gguf(model) ? gguf::read_config(model) : read_model_file(model / "config.json", kMaxConfigBytes);
}

}  // namespace lockstep
