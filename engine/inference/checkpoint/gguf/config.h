#pragma once

#include <filesystem>
#include <string>

namespace lockstep::gguf {

/// The text of the config.json that a GGUF model's metadata stands for, with its EOS tokens and sampling defaults.
std::string read_config(const std::filesystem::path& first_file);

}  // namespace lockstep::gguf
