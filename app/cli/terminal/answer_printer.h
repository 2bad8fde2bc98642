#pragma once

#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "engine/api/request.h"

namespace lockstep::cli {

/// Prints sequences in prompt order, though they are made together: the earliest unfinished one streams, and the later
/// ones wait their turn. Requests are numbered from 0.
class AnswerPrinter {
 public:
  AnswerPrinter(size_t prompts, int sequences_each, bool json);

  bool done() const { return current_ == answers_.size(); }

  /// For a model without a tokenizer, which makes no text.
  void print_ids() { as_ids_ = true; }

  /// For JSON lines, before the first sequence: what recipe_fields() gives.
  void set_recipe(nlohmann::ordered_json recipe) { recipe_ = std::move(recipe); }

  void add(const PromptScored& scored);
  void add(const TokenGenerated& token);
  void add(const SequenceFinished& result);

  /// Skips what the request has not finished.
  void abandon(RequestId request);

  /// The same for all, when the command has failed.
  void abandon_all();

 private:
  struct Answer {
    std::string unprinted;
    bool begun = false;
    bool abandoned = false;
    std::vector<double> prompt_logprobs;
    std::optional<SequenceFinished> result;
  };

  Answer& answer(RequestId request, int sequence) { return answers_.at(request * sequences_each_ + sequence); }
  void print_ready();
  void print_text(Answer& answer) const;
  std::string heading() const;

  size_t sequences_each_;
  bool json_;
  nlohmann::ordered_json recipe_;
  bool as_ids_ = false;
  std::vector<Answer> answers_;
  size_t current_ = 0;
};

}  // namespace lockstep::cli
