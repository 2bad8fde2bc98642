#include "engine/job/request_book.h"

#include "engine/cluster/protocol/codec.h"
#include "engine/cluster/protocol/framing.h"

namespace lockstep {
namespace {

constexpr size_t kMaxOpenRequests = 65536;

/// What the request takes in a message. One that the job cannot take is bad input.
size_t wire_bytes(const Request& request, const JobPlan& plan) {
  check_prompt_size(request.prompt, plan.context);
  try {
    return encode<ToAgent>(LeaderCommands{{request}}).size();
  } catch (const Error& error) {
    throw bad_input("{}. {}", kPromptTooLong, error.what());
  }
}

}  // namespace

void check_admission(const Request& request, size_t open, bool id_is_taken) {
  if (id_is_taken) throw bad_input("Request {} is open already.", request.id);
  if (open >= kMaxOpenRequests) throw bad_input("A job takes at most {} requests at once.", kMaxOpenRequests);
  validate(request.options);
}

void RequestBook::submit(Request request) {
  try {
    if (refusal_) throw Error(refusal_->kind, refusal_->message);
    check_admission(request, open_.size(), open_.contains(request.id));
  } catch (const Error& error) {
    sink_(RequestFailed{request.id, to_failure(error)});
    return;
  }
  for (const BegunSequence& begun : sequences_of(request)) open_[request.id].texts[begun.sequence] = "";
  window_.add(std::move(request));
}

void RequestBook::cancel(CancelRequest command) {
  if (window_.holds(command.request)) {
    window_.remove(command.request);
    end_as_cancelled(command.request, open_.extract(command.request).mapped());
  } else if (open_.contains(command.request)) {
    unsent_.emplace_back(command);
  }
}

std::vector<LeaderCommands> RequestBook::take_unsent(const JobPlan& plan) {
  std::vector<LeaderCommands> messages;
  if (!unsent_.empty()) messages.push_back({std::exchange(unsent_, {})});
  size_t room = 0;
  for (Request& request : window_.take(plan)) {
    size_t bytes = 0;
    try {
      bytes = wire_bytes(request, plan);
    } catch (const Error& error) {
      accept(RequestFailed{request.id, to_failure(error)});
      continue;
    }
    if (bytes > room) {
      messages.emplace_back();
      room = kSafeFrameBytes;
    }
    room -= std::min(bytes, room);
    messages.back().commands.emplace_back(std::move(request));
  }
  return messages;
}

void RequestBook::accept(const PrefillProgress& progress) {
  if (open_.contains(progress.request)) sink_(progress);
}

void RequestBook::accept(const TokenGenerated& token) {
  const auto request = open_.find(token.request);
  if (request == open_.end()) return;
  request->second.texts[token.sequence] += token.text;
  if (!token.prompt_tokens.empty()) request->second.prompt_tokens = token.prompt_tokens;
  sink_(token);
}

void RequestBook::accept(SequenceFinished result) {
  const auto request = open_.find(result.request);
  if (request == open_.end()) return;
  Open& open = request->second;
  if (!result.prompt_tokens.empty()) open.prompt_tokens = result.prompt_tokens;
  // Sequences that never started are cancelled by the thousand, and nobody needs a copy for each.
  if (!result.tokens.empty()) result.prompt_tokens = open.prompt_tokens;
  open.texts.erase(result.sequence);
  if (open.texts.empty()) {
    open_.erase(request);
    window_.remove(result.request);
  }
  sink_(std::move(result));
}

void RequestBook::accept(const RequestFailed& failure) {
  window_.remove(failure.request);
  if (open_.erase(failure.request) > 0) sink_(failure);
}

void RequestBook::close(const std::optional<Failure>& failure) {
  if (!refusal_) refusal_ = failure.value_or(Failure{ErrorKind::Environment, "The job has been stopped."});
  unsent_.clear();
  window_ = {};
  for (const auto& [request, open] : std::exchange(open_, {})) {
    if (failure) {
      sink_(RequestFailed{request, *failure});
    } else {
      end_as_cancelled(request, open);
    }
  }
}

void RequestBook::end_as_cancelled(RequestId request, const Open& open) {
  for (const auto& [sequence, text] : open.texts) {
    sink_(SequenceFinished{.request = request, .sequence = sequence, .text = text, .reason = FinishReason::Cancelled});
  }
}

}  // namespace lockstep
