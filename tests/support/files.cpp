#include "tests/support/files.h"

#include <cstdlib>

#include "engine/base/error.h"
#include "engine/os/files.h"

namespace lockstep::test {

namespace fs = std::filesystem;

fs::path fixture(std::string_view relative) {
  return fs::path(environment_variable("LOCKSTEP_TEST_SOURCE").value_or(LOCKSTEP_SOURCE_DIR)) / "tests/fixtures" /
         relative;
}

fs::path program(std::string_view name) { return fs::path(LOCKSTEP_PROGRAM_DIR) / name; }

std::optional<fs::path> optional_material(std::string_view relative) {
  fs::path path = fs::path(LOCKSTEP_SOURCE_DIR).parent_path() / "shared" / relative;
  return fs::exists(path) ? std::optional(path) : std::nullopt;
}

std::string safetensors(std::string_view header, std::string_view data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(header).append(data);
}

TempFolder::TempFolder() {
  std::string pattern = fs::temp_directory_path() / "lockstep-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw system_error("Cannot create {}", pattern);
  path_ = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempFolder::write(std::string_view relative, std::string_view content) const {
  fs::path file = path_ / relative;
  fs::create_directories(file.parent_path());
  write_file_atomically(file, content);
  return file;
}

namespace {

// Keeps incident files and the like, of the tests and the programs that they start, out of the user's own folder.
const TempFolder kStateFolder;
[[maybe_unused]] const int kStateIsSet = ::setenv("XDG_STATE_HOME", kStateFolder.path().c_str(), 1);

}  // namespace

}  // namespace lockstep::test
