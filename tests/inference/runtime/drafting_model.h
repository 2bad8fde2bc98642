#pragma once

#include <array>
#include <cstring>
#include <string>

#include <nlohmann/json.hpp>

#include "engine/os/files.h"
#include "tests/support/files.h"

namespace lockstep::test {

/// A family's fixture with a draft layer from tests/fixtures/drafts, as a checkpoint of two files.
class DraftingModel {
 public:
  static constexpr const char* kDraftFile = "draft.safetensors";

  explicit DraftingModel(const std::string& family) : DraftingModel(family, family) {}

  DraftingModel(const std::string& family, const std::string& family_of_layer) {
    folder_.write("config.json", read_file(fixture(family) / "config.json"));
    add("base.safetensors", read_file(fixture(family) / "model.safetensors"));
    add(kDraftFile, read_file(fixture("drafts") / (family_of_layer + ".safetensors")));
  }

  const std::filesystem::path& path() const { return folder_.path(); }

  /// Fills one of the draft layer's tensors with NaN.
  void poison(const std::string& name) const {
    std::string file = read_file(path() / kDraftFile);
    const auto [begin, end] = header_of(file).at(name).at("data_offsets").get<std::array<size_t, 2>>();
    file.replace(8 + header_bytes(file) + begin, end - begin, end - begin, '\xFF');
    folder_.write(kDraftFile, file);
  }

 private:
  static uint64_t header_bytes(const std::string& file) {
    uint64_t bytes = 0;
    std::memcpy(&bytes, file.data(), sizeof bytes);
    return bytes;
  }
  static nlohmann::json header_of(const std::string& file) {
    return nlohmann::json::parse(file.substr(8, header_bytes(file)));
  }

  void add(const char* name, const std::string& file) {
    folder_.write(name, file);
    const nlohmann::json header = header_of(file);
    for (const auto& tensor : header.items()) {
      if (tensor.key() != "__metadata__") index_["weight_map"][tensor.key()] = name;
    }
    folder_.write("model.safetensors.index.json", index_.dump());
  }

  TempFolder folder_;
  nlohmann::json index_;
};

}  // namespace lockstep::test
