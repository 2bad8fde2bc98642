#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "engine/inference/checkpoint/quantised/part.h"
#include "engine/inference/checkpoint/quantised/settings.h"

namespace lockstep {

using TensorsByName = std::map<std::string, StoredTensor>;

/// The size of a quantised matrix.
struct MatrixShape {
  int outputs = 0;
  int inputs = 0;
};

/// Hands a packing the stored tensors of one matrix, and takes them out of the checkpoint's list.
class ModuleParts {
 public:
  /// The name of each part is `stem` and an ending.
  ModuleParts(std::string stem, TensorsByName& tensors, const OpenFiles& files, const QuantSettings& settings)
      : stem_(std::move(stem)), tensors_(tensors), files_(files), settings_(settings) {}

  const QuantSettings& settings() const { return settings_; }
  bool has(std::string_view ending) const { return tensors_.contains(stem_ + std::string(ending)); }

  /// A missing part is bad input.
  Part take(std::string_view ending, std::initializer_list<std::string_view> types);
  Part take_scales(std::string_view ending) { return take(ending, {"F32", "BF16", "F16"}); }
  std::optional<Part> take_if_present(std::string_view ending, std::initializer_list<std::string_view> types);

  /// The scheme of the settings that gives such a matrix as many scales as `scales` has: `scale_rows` down its outputs,
  /// and `groups` along its inputs. It is symmetric unless the matrix has zero points and the settings allow them.
  QuantScheme scheme_of(Code code, MatrixShape shape, const Part& scales, int scale_rows, int groups,
                        bool has_zero_points) const;

 private:
  std::string stem_;
  TensorsByName& tensors_;
  const OpenFiles& files_;
  const QuantSettings& settings_;
};

[[nodiscard]] Error missing_part(std::string_view name);

/// What a packing makes of the parts.
struct QuantisedMatrix {
  MatrixShape shape;
  std::shared_ptr<const QuantisedSource> source;
};

}  // namespace lockstep
