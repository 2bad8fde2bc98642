#include <algorithm>
#include <string>
#include <string_view>

#include "tests/fuzz/weights.h"

namespace lockstep::fuzz {
namespace {

/// An input that starts with a brace is a header, a line break and the data. It gets its length here, so that
/// mutations may change that. Any other input is the file itself.
std::string to_file(std::string_view input) {
  const size_t header_bytes = input.find('\n');
  if (!input.starts_with('{') || header_bytes == std::string_view::npos) return std::string(input);
  return test::safetensors(input.substr(0, header_bytes), input.substr(header_bytes + 1));
}

const Target kSafetensorsTarget("safetensors", [](std::string_view input) {
  static const test::TempFolder kFolder;
  // A first line that starts with a key holds those of a quantization_config.
  const std::string_view keys = input.starts_with('"') ? input.substr(0, input.find('\n')) : "";
  if (!keys.empty()) input.remove_prefix(std::min(keys.size() + 1, input.size()));
  kFolder.write("config.json", fmt::format(R"({{"quantization_config": {{{}}}}})", keys));
  use_weights(kFolder, "model.safetensors", to_file(input));
});

}  // namespace
}  // namespace lockstep::fuzz
