#include "engine/inference/runtime/requests/output_thread.h"

#include <chrono>
#include <span>

namespace lockstep {
namespace {

static_assert(sizeof(Output) + kMaxTopLogprobs * sizeof(ScoredToken) <= kTokenReportBytes);

int64_t bytes_in(const auto&... lists) { return static_cast<int64_t>((std::span(lists).size_bytes() + ...)); }

int64_t part_bytes(const std::optional<AnswerParts>& parts) {
  if (!parts) return 0;
  int64_t bytes = bytes_in(*parts);
  for (const AnswerPart& part : *parts) bytes += bytes_in(part.text, part.tool);
  return bytes;
}

/// A trace is not looked into: a step has only one.
int64_t memory_bytes(const RankReport& report) {
  int64_t bytes = sizeof report;
  if (const auto* token = std::get_if<TokenGenerated>(&report)) {
    bytes += bytes_in(token->text, token->prompt_tokens) + (token->scores ? bytes_in(token->scores->top_k) : 0);
    bytes += part_bytes(token->parts);
  } else if (const auto* scored = std::get_if<PromptScored>(&report)) {
    bytes += bytes_in(scored->scores.top_k);
  } else if (const auto* result = std::get_if<SequenceFinished>(&report)) {
    bytes +=
        bytes_in(result->text, result->prompt_tokens, result->tokens, result->logprobs) + part_bytes(result->parts);
  }
  return bytes;
}

}  // namespace

void OutputThread::flush() {
  if (thread_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) thread_.get();
  if (batch_.empty()) return;
  unsent_ += std::ssize(batch_);
  batches_.push(std::exchange(batch_, {}));
}

void OutputThread::work() {
  while (true) {
    std::optional<std::vector<Output>> batch = batches_.pop(std::chrono::hours(1));
    if (!batch) continue;
    const int64_t count = std::ssize(*batch);
    if (count == 0) return;
    send(processor_.process(std::move(*batch)));
    unsent_ -= count;
  }
}

// Many long answers can end in one step, and together they would not fit a frame.
void OutputThread::send(std::vector<RankReport> reports) {
  std::vector<RankReport> message;
  int64_t message_bytes = 0;
  for (RankReport& report : reports) {
    const int64_t bytes = memory_bytes(report);
    if (!message.empty() && message_bytes + bytes > kReportMessageBytes) {
      link_.report(std::exchange(message, {}));
      message_bytes = 0;
    }
    message.push_back(std::move(report));
    message_bytes += bytes;
  }
  link_.report(std::move(message));
}

}  // namespace lockstep
