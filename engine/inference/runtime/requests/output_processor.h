#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/api/rank_messages.h"
#include "engine/inference/runtime/requests/answer_stream.h"

namespace lockstep {

/// What the leader's loop puts out: a task that it has accepted, or a report that holds numbers and no text.
using Output = std::variant<std::shared_ptr<const Task>, RankReport>;

/// Completes the loop's reports. It detokenizes and parses answers, spells the tokens that have scores, and adds a
/// request's prompt to its first token or result.
class OutputProcessor {
 public:
  /// With a null `tokenizer`, all text stays empty.
  explicit OutputProcessor(const Tokenizer* tokenizer) : tokenizer_(tokenizer) {}

  /// The reports for the next outputs, in their order.
  std::vector<RankReport> process(std::vector<Output> outputs);

 private:
  struct Answer {
    Answer(const Task& task, const Tokenizer* tokenizer);

    /// Adds the token's text to the report and to the whole, and likewise the parts that a parser makes of it.
    void record(TokenGenerated& generated, std::string_view eos, std::optional<FinishReason> end);

    AnswerStream stream;
    std::optional<response::ResponseParser> parser;
    std::string text;
    AnswerParts parts;
    int reasoning_tokens = 0;
  };

  struct OpenRequest {
    std::shared_ptr<const Task> task;
    size_t unfinished = 0;
    bool prompt_reported = false;
    std::map<int, Answer> answers;  ///< Only of the sequences that have a token, since thousands may wait.

    std::vector<TokenId> take_unreported_prompt();
  };

  void accept(const std::shared_ptr<const Task>& task);
  void extend(OpenRequest& request, TokenGenerated& generated) const;
  void spell(TokenScores& scores) const;
  void complete(TokenGenerated& generated);
  void complete(SequenceFinished& result);

  const Tokenizer* tokenizer_;
  std::map<RequestId, OpenRequest> requests_;
  std::vector<RankReport> reports_;  ///< Of the present call.
};

}  // namespace lockstep
