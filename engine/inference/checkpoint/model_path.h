#pragma once

#include <filesystem>
#include <string>

/// A model on this disk goes by its folder or, if it is GGUF, by its first file.
namespace lockstep {

/// Whether there is such a folder or file, so that the name is not one for the hub.
bool is_model_path(const std::filesystem::path& path);

/// With the folder's links resolved. A file keeps its name, which a blob in the hub's cache lacks.
std::filesystem::path canonical_model_path(const std::filesystem::path& model);

/// The text of config.json, or of what a GGUF file's metadata stands for.
std::string read_model_config(const std::filesystem::path& model);

}  // namespace lockstep
