#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "tests/support/files.h"

namespace lockstep::test {

/// A fixture's config and tensors, to be changed and saved as another model.
class EditedModel {
 public:
  struct Tensor {
    std::vector<int64_t> shape;
    std::vector<float> values;
  };

  explicit EditedModel(const std::string& family);

  /// Adds a vector whose elements are all `value`.
  void add(const std::string& name, int size, float value) {
    tensors[name] = {{size}, std::vector<float>(size, value)};
  }

  /// Writes the model as it is now, in float32, and returns its folder.
  const std::filesystem::path& save() const;

  Json config;
  std::map<std::string, Tensor> tensors;

 private:
  TempFolder folder_;
};

}  // namespace lockstep::test
