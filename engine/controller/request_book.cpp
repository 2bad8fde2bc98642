#include "engine/controller/request_book.h"

#include "engine/protocol/codec.h"
#include "engine/protocol/framing.h"

namespace lockstep {
namespace {

constexpr size_t kMaxOpenRequests = 65536;

/// Of a message that holds this command alone.
size_t wire_bytes(const LeaderCommand& command) {
  try {
    return encode<ToAgent>(LeaderCommands{{command}}).size();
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

std::vector<BegunSequence> sequences_of(const Request& request) {
  std::vector<BegunSequence> sequences = request.begun;
  for (int index = 0; request.begun.empty() && index < request.options.sequences; ++index) sequences.push_back({index});
  return sequences;
}

void RequestBook::submit(Request request) {
  try {
    if (refusal_) throw Error(refusal_->kind, refusal_->message);
    check_admission(request, open_.size(), open_.contains(request.id));
    wire_bytes(request);
  } catch (const Error& error) {
    sink_(RequestFailed{request.id, to_failure(error)});
    return;
  }
  for (const BegunSequence& begun : sequences_of(request)) open_[request.id][begun.sequence] = "";
  unsent_.emplace_back(std::move(request));
}

void RequestBook::cancel(CancelRequest command) {
  if (!open_.contains(command.request)) return;
  const size_t withdrawn = std::erase_if(unsent_, [&](const LeaderCommand& unsent) {
    const auto* request = std::get_if<Request>(&unsent);
    return request != nullptr && request->id == command.request;
  });
  if (withdrawn > 0) {
    end_as_cancelled(command.request, open_.extract(command.request).mapped());
  } else {
    unsent_.emplace_back(command);
  }
}

std::vector<LeaderCommands> RequestBook::take_unsent() {
  std::vector<LeaderCommands> messages;
  size_t room = 0;
  for (LeaderCommand& command : std::exchange(unsent_, {})) {
    const size_t bytes = wire_bytes(command);
    if (bytes > room) {
      messages.emplace_back();
      room = kSafeFrameBytes;
    }
    room -= std::min(bytes, room);
    messages.back().commands.push_back(std::move(command));
  }
  return messages;
}

void RequestBook::accept(const PrefillProgress& progress) {
  if (open_.contains(progress.request)) sink_(progress);
}

void RequestBook::accept(const TokenGenerated& token) {
  if (!open_.contains(token.request)) return;
  open_[token.request][token.sequence] += token.text;
  sink_(token);
}

void RequestBook::accept(const SequenceFinished& result) {
  const auto request = open_.find(result.request);
  if (request == open_.end()) return;
  request->second.erase(result.sequence);
  if (request->second.empty()) open_.erase(request);
  sink_(result);
}

void RequestBook::accept(const RequestFailed& failure) {
  if (open_.erase(failure.request) > 0) sink_(failure);
}

void RequestBook::close(const std::optional<Failure>& failure) {
  if (!refusal_) refusal_ = failure.value_or(Failure{ErrorKind::Environment, "The job has been stopped."});
  unsent_.clear();
  for (const auto& [request, sequences] : std::exchange(open_, {})) {
    if (failure) {
      sink_(RequestFailed{request, *failure});
    } else {
      end_as_cancelled(request, sequences);
    }
  }
}

void RequestBook::end_as_cancelled(RequestId request, const Sequences& sequences) {
  for (const auto& [sequence, text] : sequences) {
    sink_(SequenceFinished{.request = request, .sequence = sequence, .text = text, .reason = FinishReason::Cancelled});
  }
}

}  // namespace lockstep
