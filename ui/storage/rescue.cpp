#include "ui/storage/rescue.h"

#include <cstdlib>

#include <unistd.h>

#include "engine/base/error.h"
#include "engine/base/unicode/harmless.h"
#include "engine/os/files.h"

namespace lockstep::ui {
namespace {

namespace fs = std::filesystem;

/// Whatever could steer a terminal is written as JSON escapes it, so that a document can still be copied from there.
void report(const std::string& text) {
  write_all(STDERR_FILENO, fmt::format("lockstep-console: {}\n", harmless_json(text)));
}

bool try_to_write(std::string_view what, const std::string& text, const fs::path& file) {
  try {
    write_private_file(file, text);
  } catch (const Error& error) {
    report(error.what());
    return false;
  }
  report(fmt::format("{} is in {}", what, file.string()));
  return true;
}

}  // namespace

fs::path unused_name(const fs::path& path) {
  fs::path name = path;
  std::error_code absent;
  for (int serial = 2; fs::exists(fs::symlink_status(name, absent)); ++serial) {
    name = fmt::format("{}-{}", path.string(), serial);
  }
  return name;
}

void rescue(std::string_view what, const std::string& text, const std::vector<fs::path>& files) {
  for (const fs::path& file : files) {
    if (try_to_write(what, text, unused_name(file))) return;
  }
  std::string folder = environment_variable("TMPDIR").value_or("/tmp") + "/lockstep-unsaved-XXXXXX";
  if (::mkdtemp(folder.data()) != nullptr) {
    if (try_to_write(what, text, fs::path(folder) / files.back().filename())) return;
    ::rmdir(folder.c_str());
  }
  report(fmt::format("{} could not be written anywhere. It was:\n{}", what, text));
}

}  // namespace lockstep::ui
