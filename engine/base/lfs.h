#pragma once

#include <string_view>

#include "engine/base/error.h"

namespace lockstep {

constexpr std::string_view kLfsPointerStart = "version https://git-lfs";

/// A clone made without Git LFS holds a few lines of text in place of each large file.
inline void refuse_lfs_pointer(std::string_view content, std::string_view file) {
  if (content.starts_with(kLfsPointerStart)) {
    throw bad_input("{} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder.", file);
  }
}

}  // namespace lockstep
