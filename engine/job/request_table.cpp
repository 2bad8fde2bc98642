#include "engine/job/request_table.h"

#include <algorithm>
#include <random>

#include "engine/api/request_memory.h"

namespace lockstep {
namespace {

constexpr size_t kMaxOpenRequests = 65536;
constexpr int64_t kSmallRequestBytes = int64_t{128} << 10;
constexpr int64_t kWaitingSequenceBytes = 1024;

}  // namespace

std::vector<const Prompt*> RequestTable::prompts() const {
  std::vector<const Prompt*> prompts;
  prompts.reserve(entries_.size());
  for (const auto& [id, entry] : entries_) prompts.push_back(&entry.request.prompt);
  return prompts;
}

void RequestTable::add(Request request) {
  try {
    if (entries_.contains(request.id)) throw request_open_already(request.id);
    if (entries_.size() >= kMaxOpenRequests)
      throw bad_input("A job takes at most {} requests at once.", kMaxOpenRequests);
    validate(request.options);
  } catch (const Error& error) {
    return sink_(RequestFailed{request.id, to_failure(error)});
  }
  if (!request.options.seed) request.options.seed = std::random_device{}();
  Entry& entry = entries_[request.id];
  for (BegunSequence& begun : sequences_of(request)) entry.unfinished[begun.sequence].answer = std::move(begun.answer);
  counts_.waiting_sequences += static_cast<int>(entry.unfinished.size());
  entry.serial = next_serial_++;
  arrivals_[entry.precedence()] = request.id;
  entry.request = std::move(request);
}

std::vector<RequestId> RequestTable::cancel(CancelRequests range) {
  std::vector<RequestId> for_leader;
  for (auto next = entries_.lower_bound(range.first); next != entries_.end() && next->first <= range.last;) {
    auto& [id, entry] = *next++;
    if (!entry.sent) {
      end(id, std::nullopt);
    } else if (!std::exchange(entry.cancelled, true)) {
      for_leader.push_back(id);
    }
  }
  return for_leader;
}

std::vector<Request> RequestTable::take(const JobPlan& plan) {
  std::vector<Request> going;
  while (!arrivals_.empty()) {
    Entry& entry = take_arrival(plan);
    const CallerId caller = caller_of(entry.request);
    const bool is_newcomer = !sent_by_caller_.contains(caller) && !backlog_.has_caller(caller) &&
                             entry.footprint.total() <= kSmallRequestBytes;
    // An audit's requests must all start together.
    if (entry.request.tracing || (backlog_.empty() && fits(entry.footprint, plan)) ||
        (is_newcomer && fits(entry.footprint, plan, kNewcomerBytes))) {
      going.push_back(send(entry));
    } else {
      backlog_.push(entry.request.id, caller, entry.footprint.total());
    }
  }
  while (!backlog_.empty() && fits(entries_.at(backlog_.front()).footprint, plan)) {
    going.push_back(send(entries_.at(backlog_.pop())));
  }
  return going;
}

std::optional<Request> RequestTable::take_interrupted(const JobPlan& plan) {
  if (arrivals_.empty() || !entries_.at(arrivals_.begin()->second).interrupted) return std::nullopt;
  return send(take_arrival(plan));
}

RequestTable::Entry& RequestTable::take_arrival(const JobPlan& plan) {
  Entry& entry = entries_.at(arrivals_.extract(arrivals_.begin()).mapped());
  const Request& request = entry.request;
  auto settings = static_cast<int64_t>(option_bytes(request.options));
  for (const auto& [index, sequence] : entry.unfinished) {
    settings += std::ssize(sequence.answer) * int64_t{sizeof(AnswerToken)};
  }
  const auto prompt = static_cast<int64_t>(entry.prompt_tokens.empty() ? prompt_bytes(request.prompt)
                                                                       : entry.prompt_tokens.size() * sizeof(TokenId));
  // A byte of text makes at most a token, which is kept in the prompt and among those to penalise. A byte of a stop
  // string is kept with an entry of its table.
  entry.footprint = {prompt + settings, 8 * std::min<int64_t>(prompt, plan.context) + 5 * settings +
                                            kWaitingSequenceBytes * request.options.sequences +
                                            grammar_bytes(grammar_source_bytes(request.options))};
  return entry;
}

bool RequestTable::fits(Footprint more, const JobPlan& plan, int64_t extra_bytes) const {
  const auto within = [&](int64_t used, int64_t added, int64_t limit) {
    return used == 0 || used + added <= limit + extra_bytes;
  };
  return within(in_leader_.unaccepted_bytes, more.unaccepted_bytes, kUnacceptedBytes) &&
         within(in_leader_.open_bytes, more.open_bytes, request_window_bytes(plan));
}

Request RequestTable::send(Entry& entry) {
  entry.sent = true;
  ++sent_by_caller_[caller_of(entry.request)];
  in_leader_.unaccepted_bytes += entry.footprint.unaccepted_bytes;
  in_leader_.open_bytes += entry.footprint.open_bytes;

  Request request = entry.request;
  if (!entry.interrupted) return request;
  if (!entry.prompt_tokens.empty()) set_encoded_prompt(request, entry.prompt_tokens);
  request.begun.clear();
  for (const auto& [index, sequence] : entry.unfinished) request.begun.push_back({index, sequence.answer});
  return request;
}

/// Takes the request out of the leader's account, or out of the queue in which it waits.
void RequestTable::release(Entry& entry) {
  arrivals_.erase(entry.precedence());
  backlog_.erase(entry.request.id);
  if (!std::exchange(entry.sent, false)) return;
  in_leader_.unaccepted_bytes -= entry.footprint.unaccepted_bytes;
  in_leader_.open_bytes -= entry.footprint.open_bytes;
  const CallerId caller = caller_of(entry.request);
  if (--sent_by_caller_[caller] == 0) sent_by_caller_.erase(caller);
}

RequestTable::Entry* RequestTable::find_sent(RequestId request) {
  const auto found = entries_.find(request);
  return found != entries_.end() && found->second.sent && !distrusts_leader_ ? &found->second : nullptr;
}

void RequestTable::accept(const RequestAccepted& accepted) {
  Entry* entry = find_sent(accepted.request);
  if (entry != nullptr) in_leader_.unaccepted_bytes -= std::exchange(entry->footprint.unaccepted_bytes, 0);
}

void RequestTable::accept(const PrefillProgress& progress) {
  if (find_sent(progress.request) != nullptr) sink_(progress);
}

void RequestTable::accept(PromptScored scored) {
  Entry* entry = find_sent(scored.request);
  if (entry == nullptr || !entry->unfinished.contains(scored.sequence)) return;
  int& known = entry->unfinished[scored.sequence].scored_tokens;
  if (scored.position != known) return;
  ++known;
  sink_(std::move(scored));
}

void RequestTable::accept(TokenGenerated token) {
  Entry* entry = find_sent(token.request);
  if (entry == nullptr || !entry->unfinished.contains(token.sequence)) return;
  if (!token.prompt_tokens.empty()) entry->prompt_tokens = token.prompt_tokens;
  Sequence& sequence = entry->unfinished[token.sequence];
  if (!sequence.doubted.empty()) return confirm(token, sequence);
  sequence.text += token.text;
  if (token.token) {
    sequence.times.push_back(Clock::now());
    sequence.answer.push_back(*token.token);
    ++counts_.generated_tokens;
  }
  if (!sequence.first_token) {
    sequence.first_token = Clock::now();
    --counts_.waiting_sequences;
    ++counts_.running_sequences;
  }
  sink_(std::move(token));
}

void RequestTable::confirm(const TokenGenerated& token, Sequence& sequence) {
  if (!token.token) return;
  if (token.token->token != sequence.doubted.front()) {
    refuted_.push_back(token.request);
    return end(
        token.request,
        Failure{
            ErrorKind::Fault,
            "A device that has since failed its check has made a wrong token of this answer. Send the request again."});
  }
  sequence.doubted.pop_front();
  sequence.times.push_back(Clock::now());
  sequence.answer.push_back(*token.token);
}

void RequestTable::accept(SequenceFinished result) {
  Entry* entry = find_sent(result.request);
  if (entry == nullptr || !entry->unfinished.contains(result.sequence)) return;
  Sequence sequence = std::move(entry->unfinished.extract(result.sequence).mapped());
  count_off(sequence);
  if (!result.tokens.empty() || sequence.scored_tokens > 0) finished_.note(result.logits_digest);
  if (!result.prompt_tokens.empty()) entry->prompt_tokens = result.prompt_tokens;
  // Sequences that never started are cancelled by the thousand, and nobody needs a copy for each.
  if (!result.tokens.empty() || result.reason == FinishReason::Length) result.prompt_tokens = entry->prompt_tokens;
  // The last leader has seen only its own part of the answer.
  if (entry->interrupted && sequence.first_token) {
    if (result.reason == FinishReason::Cancelled) result.text = std::move(sequence.text);
    result.first_token_seconds = std::chrono::duration<double>(*sequence.first_token - entry->arrival).count();
    result.decode_seconds = std::chrono::duration<double>(Clock::now() - *sequence.first_token).count();
  }
  if (entry->unfinished.empty()) remove(result.request);
  sink_(std::move(result));
}

void RequestTable::accept(RequestFailed failed) {
  if (find_sent(failed.request) == nullptr) return;
  remove(failed.request);
  sink_(std::move(failed));
}

void RequestTable::distrust(Verdict& verdict) {
  constexpr std::chrono::seconds kReportDelay{1};
  const std::chrono::duration<double> time(verdict.doubt.value().seconds);
  const Clock::time_point since = Clock::now() - std::chrono::ceil<Clock::duration>(time) - kReportDelay;
  finished_.describe_since(since, verdict);
  distrusts_leader_ = true;
  for (auto& [id, entry] : entries_) {
    for (auto& [index, sequence] : entry.unfinished) {
      for (; !sequence.times.empty() && sequence.times.back() >= since; sequence.times.pop_back()) {
        sequence.doubted.push_front(sequence.answer.back().token);
        sequence.answer.pop_back();
      }
    }
  }
}

void RequestTable::recall() {
  distrusts_leader_ = false;
  refuted_.clear();
  for (auto next = entries_.begin(); next != entries_.end();) {
    auto& [id, entry] = *next++;
    const bool was_sent = entry.sent;
    release(entry);
    entry.interrupted = entry.interrupted || was_sent;
    arrivals_[entry.precedence()] = id;
    if (entry.cancelled) end(id, std::nullopt);
  }
}

void RequestTable::end_all(const std::optional<Failure>& failure) {
  while (!entries_.empty()) end(entries_.begin()->first, failure);
}

void RequestTable::end(RequestId request, const std::optional<Failure>& failure) {
  if (!entries_.contains(request)) return;
  if (failure) {
    sink_(RequestFailed{request, *failure});
  } else {
    for (const auto& [index, sequence] : entries_.at(request).unfinished) {
      sink_(SequenceFinished{
          .request = request, .sequence = index, .text = sequence.text, .reason = FinishReason::Cancelled});
    }
  }
  remove(request);
}

void RequestTable::remove(RequestId request) {
  Entry& entry = entries_.at(request);
  release(entry);
  for (const auto& [index, sequence] : entry.unfinished) count_off(sequence);
  entries_.erase(request);
}

void RequestTable::count_off(const Sequence& sequence) {
  --(sequence.first_token ? counts_.running_sequences : counts_.waiting_sequences);
}

}  // namespace lockstep
