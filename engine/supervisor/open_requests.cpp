#include "engine/supervisor/open_requests.h"

#include <random>
#include <span>

#include "engine/base/overloaded.h"
#include "engine/controller/request_book.h"

namespace lockstep {
namespace {

size_t bytes_of(const Prompt& prompt) {
  const auto of_messages = [](const std::vector<ChatMessage>& messages) {
    size_t bytes = 0;
    for (const ChatMessage& message : messages) bytes += sizeof message + message.role.size() + message.content.size();
    return bytes;
  };
  return std::visit(Overloaded{of_messages, [](const auto& items) { return std::span(items).size_bytes(); }}, prompt);
}

}  // namespace

std::vector<Prompt> OpenRequests::prompts(size_t max_bytes) const {
  std::vector<Prompt> kept;
  for (const auto& [id, entry] : open_) {
    const size_t bytes = bytes_of(entry.request.prompt);
    if (bytes > max_bytes) continue;
    max_bytes -= bytes;
    kept.push_back(entry.request.prompt);
  }
  return kept;
}

bool OpenRequests::add(Request& request) {
  try {
    check_admission(request, open_.size(), open_.contains(request.id));
  } catch (const Error& error) {
    sink_(RequestFailed{request.id, to_failure(error)});
    return false;
  }
  if (!request.options.seed) request.options.seed = std::random_device{}();
  Entry& entry = open_[request.id] = {request, next_serial_++};
  for (const BegunSequence& begun : sequences_of(request)) entry.unfinished[begun.sequence].answer = begun.answer;
  return true;
}

void OpenRequests::accept(const TokenGenerated& token) {
  const auto entry = open_.find(token.request);
  if (entry == open_.end()) return;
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
  if (entry.unfinished.empty()) open_.erase(found);
  sink_(std::move(result));
}

void OpenRequests::accept(const RequestFailed& failed) {
  if (open_.erase(failed.request) > 0) sink_(failed);
}

void OpenRequests::note_cancel(RequestId request) {
  if (const auto entry = open_.find(request); entry != open_.end()) entry->second.cancelled = true;
}

void OpenRequests::cancel(RequestId request) {
  const auto entry = open_.extract(request);
  if (!entry) return;
  for (const auto& [index, sequence] : entry.mapped().unfinished) {
    sink_(SequenceFinished{
        .request = request, .sequence = index, .text = sequence.text, .reason = FinishReason::Cancelled});
  }
}

void OpenRequests::end_all(const std::optional<Failure>& failure) {
  while (!open_.empty()) {
    const RequestId request = open_.begin()->first;
    failure ? accept(RequestFailed{request, *failure}) : cancel(request);
  }
}

void OpenRequests::orphan() {
  std::vector<RequestId> cancelled;
  for (auto& [id, entry] : open_) {
    entry.orphaned = true;
    if (entry.cancelled) cancelled.push_back(id);
  }
  for (const RequestId request : cancelled) cancel(request);
}

RequestGroup OpenRequests::resumed() const {
  std::map<int64_t, const Entry*> by_arrival;
  for (const auto& [id, entry] : open_) by_arrival[entry.serial] = &entry;
  RequestGroup group;
  for (const auto& [serial, entry] : by_arrival) {
    Request& request = group.requests.emplace_back(entry->request);
    request.begun.clear();
    for (const auto& [index, sequence] : entry->unfinished) request.begun.push_back({index, sequence.answer});
  }
  return group;
}

}  // namespace lockstep
