#pragma once

#include <filesystem>
#include <optional>

#include "engine/backend/sampler.h"
#include "engine/plan/plan.h"
#include "engine/runtime/request.h"
#include "engine/text/chat_template.h"
#include "engine/text/tokenizer.h"

namespace lockstep {

/// A request with its prompt encoded, every default filled in and every limit checked.
struct Task {
  RequestId id = 0;
  std::vector<TokenId> prompt;
  bool is_chat = false;
  int sequences = 1;
  int max_length = 0;  ///< Both count the prompt.
  int min_length = 0;
  Sampling sampling;
  uint64_t seed = 0;
  std::vector<std::string> stop;
  std::vector<TokenId> end_tokens;
  std::optional<int> top_logprobs;
};

/// The leader's front desk: the model's tokenizer, chat template and generation defaults.
class Intake {
 public:
  Intake(const std::filesystem::path& model_folder, const JobPlan& plan);

  /// A request that cannot be served is bad input.
  Task accept(const Request& request) const;

  /// Null if the model has none; then it takes token ids only.
  const Tokenizer* tokenizer() const { return tokenizer_ ? &*tokenizer_ : nullptr; }
  bool has_chat_template() const { return chat_template_.has_value(); }

 private:
  void read_defaults(const std::filesystem::path& model_folder);
  std::vector<TokenId> encode(const Prompt& prompt) const;
  void check_vocabulary(const std::vector<TokenId>& tokens, std::string_view what) const;
  void check_begun(const Request& request, const Task& task) const;
  int choose_max_length(const GenerationOptions& options, int prompt_tokens) const;

  int vocabulary_;
  int context_;
  int kv_tokens_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatTemplate> chat_template_;
  std::string no_chat_reason_ = "The model has no chat template. Send the prompt as plain text.";
  Sampling default_sampling_;
  std::vector<TokenId> default_end_tokens_;
};

}  // namespace lockstep
