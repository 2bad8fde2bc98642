#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "engine/base/json.h"
#include "engine/inference/model/decoder.h"

namespace lockstep::test {

struct WholeModelOptions {
  DType type = DType::Float32;
  Quantisation quantisation = Quantisation::None;
  int offloaded_layers = 0;
  int context = 1024;
  int step_tokens = 1;
  int threads = 1;
  bool fp8_cache = false;
  std::filesystem::path adapter;
};

/// A checkpoint on one rank of the test device, without scheduler or sampler.
class WholeModel {
 public:
  WholeModel(const std::filesystem::path& folder, const WholeModelOptions& options);

  /// The log-probability of each token but the first, after those before it.
  std::vector<double> logprobs(const std::vector<TokenId>& tokens);

 private:
  Capacity capacity_;
  int window_pages_ = 0;
  Recorder recorder_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Decoder> decoder_;
  int64_t steps_ = 0;
};

/// How far these are from the log-probabilities of a forced.json, in the measure of its "distances".
double distance_from(const Json& reference, std::vector<double> logprobs);

}  // namespace lockstep::test
