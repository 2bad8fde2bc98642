#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

// For work that is not saved when nobody can be asked about it any more.
namespace lockstep::ui {

/// `path` itself if nothing has that name, or else the first free one of `path`-2, `path`-3 and so on.
std::filesystem::path unused_name(const std::filesystem::path& path);

/// Writes `text` to the first of `files` that takes it, without replacing one; else to a private folder in the
/// temporary folder, under the last one's name; else to standard error. That also says where `what` has gone.
void rescue(std::string_view what, const std::string& text, const std::vector<std::filesystem::path>& files);

}  // namespace lockstep::ui
