#include "tests/inference/model/whole_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <nlohmann/json.hpp>

#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/model/description.h"
#include "engine/inference/model/weights/adapter.h"
#include "tests/support/device.h"

namespace lockstep::test {

WholeModel::WholeModel(const std::filesystem::path& folder, const WholeModelOptions& options)
    : capacity_{options.type,        options.context,     options.context,
                options.step_tokens, options.step_tokens, options.fp8_cache} {
  ModelDescription model = describe_model(folder, WeightSource::Checkpoint);
  if (!options.adapter.empty()) model.adapted_modules = describe_adapter(options.adapter, config_of(model));
  const ModelConfig config = config_of(model);
  capacity_.context = std::min(capacity_.context, config.max_positions);
  const ShardLayout layout(config,
                           {.layers = {0, config.layers.size()},
                            .quantisation = options.quantisation,
                            .offloaded_layers = options.offloaded_layers},
                           capacity_);
  window_pages_ = capacity_.window_pages(config.window());
  backend_ = make_test_backend({.limits = layout.work_limits(), .threads = options.threads}, recorder_);
  const Checkpoint checkpoint(folder);
  const auto adapter = options.adapter.empty() ? nullptr : std::make_unique<Adapter>(options.adapter, config);
  const Weights weights(layout, &checkpoint, *backend_, [](int64_t) {}, adapter.get());
  decoder_ = std::make_unique<Decoder>(layout, weights, *backend_);
}

std::vector<double> WholeModel::logprobs(const std::vector<TokenId>& tokens) {
  std::vector<int32_t> pages(capacity_.pages());
  std::iota(pages.begin(), pages.end(), 0);
  std::vector<int32_t> window_pages = pages;
  for (int32_t& page : window_pages) page %= window_pages_;
  const int length = static_cast<int>(tokens.size()) - 1;
  std::vector<double> logprobs;
  for (int first = 0; first < length; first += capacity_.step_tokens) {
    // Each token is a chunk of its own, so that each has logits.
    const int rows = std::min(capacity_.step_tokens, length - first);
    Batch batch{.step = steps_++, .bucket = bucket_for(rows, capacity_.sequences), .chained = rows > 1};
    for (int position = first; position < first + rows; ++position) {
      batch.chunks.push_back({.first_position = position,
                              .tokens = {tokens[position]},
                              .pages = pages,
                              .window_pages = window_pages,
                              .state = position > 0 ? 0 : kZeroState,
                              .saves = {{position + 1, 0}}});
    }
    recorder_.announce(decoder_->collectives(batch, 1));
    backend_->run(batch, [&](Operations& ops, Communicator& comm) { decoder_->forward(batch, ops, comm); });

    const std::vector<LogitSummary> summaries = backend_->logit_summaries();
    for (int row = 0; row < rows; ++row) {
      const auto* logits = reinterpret_cast<const float*>(decoder_->logits(batch).row(row));
      float logit = 0;
      backend_->download(&logit, logits + tokens[first + row + 1], sizeof logit);
      logprobs.push_back(logit - summaries.at(row).log_sum_exp);
    }
  }
  return logprobs;
}

double distance_from(const Json& reference, std::vector<double> logprobs) {
  std::vector<double> errors = std::move(logprobs);
  for (size_t i = 0; i < errors.size(); ++i) errors[i] = std::abs(errors[i] - reference["logprobs"][i].get<double>());
  std::ranges::sort(errors);
  // In 16 bits a near tie may choose another expert, here as in transformers. Those few tokens would decide a mean.
  if (reference.value("by_median", false)) return errors[errors.size() / 2];
  return std::sqrt(std::inner_product(errors.begin(), errors.end(), errors.begin(), 0.0) /
                   static_cast<double>(errors.size()));
}

}  // namespace lockstep::test
