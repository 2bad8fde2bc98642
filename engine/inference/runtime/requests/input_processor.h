#pragma once

#include <filesystem>
#include <optional>

#include "engine/api/plan.h"
#include "engine/inference/runtime/requests/task.h"
#include "engine/inference/text/chat_encoder.h"
#include "engine/inference/text/tokenizer.h"

namespace lockstep {

/// Makes tasks of requests, with the model's tokenizer, chat template and generation settings. Threads may share it.
class InputProcessor {
 public:
  InputProcessor(const std::filesystem::path& model_folder, const JobPlan& plan);

  /// A request that cannot be served is bad input.
  Task accept(const Request& request) const;

  /// Null if the model has none; then it takes token ids only.
  const Tokenizer* tokenizer() const { return tokenizer_ ? &*tokenizer_ : nullptr; }
  bool has_chat_template() const { return chat_.has_value(); }
  const GenerationConfig& config() const { return config_; }

 private:
  void check_tokenizer();
  std::vector<TokenId> encode(const Request& request) const;
  Task convert(const Request& request) const;
  std::string prompt_end(const ChatOptions& options, const Task& task) const;
  std::optional<response::ParserSetup> set_up_parser(const ChatOptions& options, const Task& task) const;
  std::shared_ptr<const Grammar> compile_grammar(const GenerationOptions& options, const Task& task) const;
  void check_vocabulary(const std::vector<TokenId>& tokens, std::string_view what) const;
  void check_begun(const Request& request, const Task& task) const;
  int64_t default_length(const Task& task, Dialect dialect) const;
  int choose_max_length(const GenerationOptions& options, const Task& task) const;
  int choose_min_length(const GenerationOptions& options, int prompt_tokens) const;
  LogitEdits first_edits(const Task& task) const;

  int vocabulary_;
  int context_;
  int kv_tokens_;
  GenerationConfig config_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatEncoder> chat_;
  std::optional<GrammarCompiler> grammars_;
  std::string no_chat_reason_ = "The model has no chat template. Send the prompt as plain text.";
};

}  // namespace lockstep
