#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::gguf {

/// How a tensor differs from the one that transformers has.
enum class Form : uint8_t {
  Same,
  Whole,        ///< The same, but both names are whole: no ".weight" or ".bias" follows.
  Transposed,   ///< transformers has a matrix as [inputs][outputs].
  Convolution,  ///< transformers has [channels][1][taps].
  OneRow,       ///< A matrix, which may be stored as a vector.
  Halves,       ///< Two matrices of one size.
  WithGate,     ///< Two matrices, of which the second has a row for each of DeltaNet's values.
};

/// What transformers calls a module that GGUF calls `stored`. With a "{}", it is a stack of experts.
struct ModuleName {
  std::string_view stored;
  std::string_view original;
  Form form = Form::Same;
  std::string_view second;  ///< If it holds two.
};

struct TensorNames {
  std::span<const ModuleName> outer;
  std::string_view layer_prefix;  ///< In place of "blk.".
  std::span<const ModuleName> in_layer;
  std::span<const ModuleName> own;  ///< In a layer too, and looked at first.
};

extern const TensorNames kLlamaNames;
extern const TensorNames kGpt2Names;
extern const TensorNames kMixtralNames;
extern const TensorNames kGraniteNames;
extern const TensorNames kQwenNames;
extern const TensorNames kGemmaNames;
extern const TensorNames kGptOssNames;
extern const TensorNames kPhiNames;
extern const TensorNames kGlmNames;

/// A stored tensor's name, taken apart.
struct OriginalName {
  const ModuleName* module;
  std::string prefix;
  std::string_view ending;  ///< With its dot.

  std::string of(std::string_view name) const { return std::string(prefix).append(name).append(ending); }
};

/// For "MODULE.weight" or "blk.N.MODULE.bias". The result refers to `stored`.
std::optional<OriginalName> find_original_name(std::string_view stored, const TensorNames& names);

/// The N of "blk.N.".
std::optional<int> layer_in_name(std::string_view stored);

}  // namespace lockstep::gguf
