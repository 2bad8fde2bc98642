#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/inference/hub/locate.h"

namespace lockstep {

/// The name of a file that only one of the lists has, or that has another hash in each.
std::optional<std::string> first_difference(const std::vector<FileHash>& one, const std::vector<FileHash>& other);

/// Hashes files, so that hosts can compare their copies. Hashes are kept in the user's cache until a file changes.
/// `observer` hears only of files that have to be read; if it returns false, this throws.
std::vector<FileHash> hash_files(const std::vector<std::filesystem::path>& files, const DownloadObserver& observer);

/// The files that hold a model's tensors, in order of name.
std::vector<std::filesystem::path> list_weight_files(const std::filesystem::path& folder);

/// The hashes of those files. A GGUF model's go by their place in its set, since each host may name its copy otherwise.
std::vector<FileHash> hash_weights(const std::filesystem::path& model, const DownloadObserver& observer);

/// Those of text_file_names() that the model has, less any that its reader would refuse unread.
std::vector<std::filesystem::path> list_text_files(const std::filesystem::path& folder);

/// Changes when one of the files is written, replaced or removed. It reads none of them.
uint64_t stamp_files(const std::vector<std::filesystem::path>& files);

}  // namespace lockstep
