#include <string_view>

#include "tests/fuzz/weights.h"

namespace lockstep::fuzz {
namespace {

/// Pickles, alone as in a legacy file or inside a ZIP archive.
const Target kTorchTarget("torch", [](std::string_view input) {
  static const test::TempFolder kFolder;
  use_weights(kFolder, "pytorch_model.bin", input);
});

}  // namespace
}  // namespace lockstep::fuzz
