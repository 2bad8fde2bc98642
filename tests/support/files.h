#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep::test {

/// A file or folder under tests/fixtures. LOCKSTEP_TEST_SOURCE names the checkout, if it is not where it was built.
std::filesystem::path fixture(std::string_view relative);

/// One of the three programs of this build.
std::filesystem::path program(std::string_view name);

/// Optional test input from a folder named `shared` beside the checkout, if it is there.
std::optional<std::filesystem::path> optional_material(std::string_view relative);

/// The bytes of a safetensors file. The header is taken as it is, valid or not.
std::string safetensors(std::string_view header, std::string_view data = {});

/// A fresh folder, removed with its contents at the end of the scope.
class TempFolder {
 public:
  TempFolder();
  ~TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

  /// Writes a file, and the folders above it, and returns its path.
  std::filesystem::path write(std::string_view relative, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

}  // namespace lockstep::test
