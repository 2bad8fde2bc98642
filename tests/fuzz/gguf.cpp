#include <filesystem>
#include <string_view>

#include "engine/inference/checkpoint/gguf/model.h"
#include "engine/inference/checkpoint/model_path.h"
#include "engine/inference/model/description.h"
#include "engine/inference/text/chat_template.h"
#include "engine/inference/text/tokenizer.h"
#include "tests/fuzz/weights.h"

namespace lockstep::fuzz {
namespace {

const Target kGgufTarget("gguf", [](std::string_view input) {
  static const test::TempFolder kFolder;
  const std::filesystem::path file = kFolder.write("model.gguf", input);
  accepts([&] { Tokenizer(file).encode("a b<s>\u00e9 12", SpecialTokens::With); });
  accepts([&] { ChatTemplate::exists_in(file); });

  const Checkpoint checkpoint(file);
  for (const StoredTensor& tensor : checkpoint.tensors()) {
    require(checkpoint.find(tensor.name) == &tensor, "each tensor has a name of its own");
    if (tensor.quantised) {
      accepts([&] { read_last_rows(tensor); });
    } else {
      read_corner(checkpoint, tensor);
    }
  }
  const std::string config = read_model_config(file);
  require(read_model_config(gguf::Model(file).save_headers(kFolder.path())) == config, "its header says the same");
  describe_model(file, WeightSource::Checkpoint);
});

}  // namespace
}  // namespace lockstep::fuzz
