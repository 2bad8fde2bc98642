#pragma once

#include <memory>
#include <optional>
#include <string>

#include "engine/base/json.h"
#include "engine/serving/call_reply.h"

namespace lockstep {

/// Writes the answer to a call of /v1/messages: as one message, or as server-sent events.
class MessagesReply final : public CallReply {
 public:
  MessagesReply(Work work, std::string model);

  Work& work() override { return work_; }
  void add(Update update, LazyText& text) override;
  void finish(LazyText& text) override;
  std::string failure_event(const ApiError& error) override;

 private:
  void stream_part(const AnswerPart& part, LazyText& text);
  void close_block(LazyText& text);
  Json message_json(size_t prompt_tokens) const;
  Json ending_json() const;
  Json usage_json() const;

  Work work_;
  std::string model_;
  std::string id_;
  bool has_begun_ = false;
  bool has_calls_ = false;
  int blocks_ = 0;  ///< That a stream has opened.
  std::optional<AnswerPart::Kind> open_block_;
  int silent_tokens_ = 0;
  AnswerParts parts_;  ///< Of a whole reply.
  std::unique_ptr<Answer> end_;
};

/// Anthropic's {"type": "error", "error": {…}}.
std::string anthropic_error_json(const ApiError& error);

}  // namespace lockstep
