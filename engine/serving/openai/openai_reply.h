#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/serving/call_reply.h"
#include "engine/serving/openai/openai_call.h"

namespace lockstep {

/// Writes the answer to an OpenAiCall: as one object, or as server-sent events.
class OpenAiReply final : public CallReply {
 public:
  OpenAiReply(OpenAiCall call, const std::string& model);

  Work& work() override { return call_.work; }
  void add(Update update, LazyText& text) override;
  void finish(LazyText& text) override;

 private:
  /// What one entry of "choices" tells: all of a choice or, in a stream, one update.
  struct Entry {
    int index = 0;
    bool is_first = true;   ///< Of its choice.
    int64_t offset = 0;     ///< Of the next of `scores` to be written, in characters of the choice's text.
    int earlier_calls = 0;  ///< Of its choice, in the entries before.
    AnswerParts parts;
    std::vector<Scores> prompt_scores;  ///< All in its choice's first entry.
    std::vector<Scores> scores;
    std::unique_ptr<Answer> end;

    std::string text_of(AnswerPart::Kind kind) const;
    int calls() const;  ///< With the earlier ones.
  };

  void count_usage(int choice, const Answer& answer);
  std::string usage_json() const;
  bool has_logprobs(const Entry& entry) const;
  std::string echo_of(const Entry& entry) const;
  Json message_json(const Entry& entry) const;
  std::string leading_fields(const Entry& entry) const;
  void write_entry(const std::shared_ptr<Entry>& entry, LazyText& text) const;
  void write_logprobs(const std::shared_ptr<Entry>& entry, LazyText& text) const;
  void write_prompt_logprobs(const std::shared_ptr<Entry>& entry, LazyText& text) const;

  OpenAiCall call_;
  std::string opening_;        ///< Of the object or of each event, up to its first choice.
  std::vector<Entry> unsent_;  ///< For each choice.
  size_t prompt_tokens_ = 0;
  size_t cached_tokens_ = 0;
  size_t completion_tokens_ = 0;
  size_t reasoning_tokens_ = 0;
};

}  // namespace lockstep
