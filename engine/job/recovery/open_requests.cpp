#include "engine/job/recovery/open_requests.h"

#include <random>
#include <utility>

#include "engine/job/request_book.h"

namespace lockstep {

std::vector<Prompt> OpenRequests::prompts(size_t max_bytes) const {
  std::vector<Prompt> kept;
  for (const auto& [id, entry] : open_) {
    const size_t bytes = prompt_bytes(entry.request.prompt);
    if (bytes > max_bytes) continue;
    max_bytes -= bytes;
    kept.push_back(entry.request.prompt);
  }
  return kept;
}

void OpenRequests::add(Request request) {
  try {
    check_admission(request, open_.size(), open_.contains(request.id));
  } catch (const Error& error) {
    return sink_(RequestFailed{request.id, to_failure(error)});
  }
  if (!request.options.seed) request.options.seed = std::random_device{}();
  unsent_[next_serial_] = request.id;
  Entry& entry = open_[request.id];
  for (const BegunSequence& begun : sequences_of(request)) entry.unfinished[begun.sequence].answer = begun.answer;
  entry.request = std::move(request);
  entry.serial = next_serial_++;
}

RequestGroup OpenRequests::take_unsent() {
  constexpr size_t kMostGroupBytes = size_t{2} << 20;
  RequestGroup group;
  for (size_t bytes = 0; !unsent_.empty() && bytes < kMostGroupBytes;) {
    const Request& request = group.requests.emplace_back(take_first_unsent());
    // An audit's requests must all start together.
    if (!request.tracing) bytes += prompt_bytes(request.prompt) + option_bytes(request.options);
  }
  return group;
}

std::optional<Request> OpenRequests::take_orphan() {
  if (unsent_.empty() || !open_.at(unsent_.begin()->second).orphaned) return std::nullopt;
  return take_first_unsent();
}

Request OpenRequests::take_first_unsent() {
  const Entry& entry = open_.at(unsent_.extract(unsent_.begin()).mapped());
  Request request = entry.request;
  if (!entry.orphaned) return request;
  if (!entry.prompt_tokens.empty()) set_encoded_prompt(request, entry.prompt_tokens);
  request.begun.clear();
  for (const auto& [index, sequence] : entry.unfinished) request.begun.push_back({index, sequence.answer});
  return request;
}

void OpenRequests::accept(const TokenGenerated& token) {
  const auto entry = open_.find(token.request);
  if (entry == open_.end()) return;
  if (!token.prompt_tokens.empty()) entry->second.prompt_tokens = token.prompt_tokens;
  Sequence& sequence = entry->second.unfinished[token.sequence];
  if (token.token) sequence.answer.push_back(*token.token);
  if (!sequence.first_token) sequence.first_token = Clock::now();
  sequence.text += token.text;
  sink_(token);
}

void OpenRequests::accept(SequenceFinished result) {
  const auto found = open_.find(result.request);
  if (found == open_.end()) return;
  Entry& entry = found->second;
  const auto finished = entry.unfinished.extract(result.sequence);
  if (!finished) return;
  // The last job has seen only its own part of the answer.
  if (Sequence& sequence = finished.mapped(); entry.orphaned && sequence.first_token) {
    if (result.reason == FinishReason::Cancelled) result.text = std::move(sequence.text);
    result.first_token_seconds = std::chrono::duration<double>(*sequence.first_token - entry.arrival).count();
    result.decode_seconds = std::chrono::duration<double>(Clock::now() - *sequence.first_token).count();
  }
  if (entry.unfinished.empty()) {
    unsent_.erase(entry.serial);
    open_.erase(found);
  }
  sink_(std::move(result));
}

void OpenRequests::accept(const RequestFailed& failed) {
  const auto entry = open_.extract(failed.request);
  if (!entry) return;
  unsent_.erase(entry.mapped().serial);
  sink_(failed);
}

bool OpenRequests::cancel(RequestId request) {
  const auto entry = open_.find(request);
  if (entry == open_.end()) return false;
  entry->second.cancelled = true;
  if (!unsent_.contains(entry->second.serial)) return true;
  end_as_cancelled(request);
  return false;
}

void OpenRequests::end_as_cancelled(RequestId request) {
  const auto entry = open_.extract(request);
  unsent_.erase(entry.mapped().serial);
  for (const auto& [index, sequence] : entry.mapped().unfinished) {
    sink_(SequenceFinished{
        .request = request, .sequence = index, .text = sequence.text, .reason = FinishReason::Cancelled});
  }
}

void OpenRequests::end_all(const std::optional<Failure>& failure) {
  while (!open_.empty()) {
    const RequestId request = open_.begin()->first;
    failure ? accept(RequestFailed{request, *failure}) : end_as_cancelled(request);
  }
}

void OpenRequests::orphan() {
  std::vector<RequestId> cancelled;
  for (auto& [id, entry] : open_) {
    if (unsent_.emplace(entry.serial, id).second) entry.orphaned = true;
    if (entry.cancelled) cancelled.push_back(id);
  }
  for (const RequestId request : cancelled) end_as_cancelled(request);
}

}  // namespace lockstep
