#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// A GGUF model goes by the path of its first file, wherever another model goes by its folder.
namespace lockstep::gguf {

/// Ends the name of a file that save_headers() has written.
inline constexpr std::string_view kHeaderExtension = ".gguf-header";

/// Whether the name is that of a GGUF file or of its saved header, and not of a folder.
bool is_gguf(const std::filesystem::path& model);

bool is_saved_header(const std::filesystem::path& model);

/// All the files of the set NAME-00001-of-0000N.gguf that `file` is in, by its name. Any other file stands alone.
std::vector<std::filesystem::path> split_set(const std::filesystem::path& file);

/// The first file of each model among `files`, in order. A vision projector (mmproj) is no model.
std::vector<std::string> models_among(const std::vector<std::string>& files);

/// Those of `models` that fit a tag such as "Q4_K_M" best, whatever its case: a whole name, or else the end of one, or
/// else a word in its path.
std::vector<std::string> models_tagged(const std::vector<std::string>& models, std::string_view tag);

/// For a message. A long list is cut.
std::string list_of(const std::vector<std::string>& models);

/// The folder's one GGUF model. Several are bad input.
std::optional<std::filesystem::path> find_in_folder(const std::filesystem::path& folder);

}  // namespace lockstep::gguf
