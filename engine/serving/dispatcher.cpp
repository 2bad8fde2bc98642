#include "engine/serving/dispatcher.h"

#include <utility>

#include "engine/base/overloaded.h"
#include "engine/serving/request_ids.h"

namespace lockstep {
namespace {

constexpr std::chrono::milliseconds kHangUpLatency{100};

ApiError to_api_error(const RequestFailed& failed) {
  const auto& [kind, message] = failed.failure;
  if (kind == ErrorKind::BadInput) {
    const char* code = message.starts_with(kPromptTooLong) ? "context_length_exceeded" : "invalid_value";
    return {HttpStatus::BadRequest, code, message};
  }
  if (failed.nonfinite_step) return {HttpStatus::InternalError, "nonfinite", message};
  return {HttpStatus::Unavailable, "job_failed", message};
}

}  // namespace

ApiError Health::refusal() const {
  if (verdict) return {HttpStatus::Unavailable, std::string(to_string(verdict->kind)), verdict->message};
  if (state == State::Loading) return {HttpStatus::Unavailable, "loading", "The model is still loading."};
  return {HttpStatus::Unavailable, "stopped", "The server is stopping."};
}

void Dispatcher::handle(const Event& event) {
  const std::lock_guard lock(mutex_);
  const auto ready = [&](const JobReady& /*job*/) {
    if (!is_shut()) health_ = {Health::State::Ready};
  };
  const auto token = [&](const TokenGenerated& generated) {
    if (const auto found = open_.find(generated.request); found != open_.end()) found->second.mailbox->push(generated);
  };
  std::visit(Overloaded{ready, token, [&](const JobPlanned& job) { metrics_.note_plan(job.plan); },
                        [&](const Telemetry& telemetry) { metrics_.note_ranks(telemetry); },
                        [&](const SequenceFinished& sequence) { deliver(sequence); },
                        [&](const RequestFailed& failed) { deliver(failed); },
                        [&](const VerdictChanged& change) { judge(change); },
                        [&](const JobRestarting& /*restart*/) { reopen(); },
                        [&](const JobEnded& /*end*/) { shut(health_.verdict); }, [](const auto& /*others*/) {}},
             event);
}

void Dispatcher::deliver(const SequenceFinished& sequence) {
  const auto found = open_.find(sequence.request);
  if (found == open_.end()) return;
  metrics_.count(sequence);
  // A call that cancels has stopped reading, so whoever reads this has lost its job.
  if (sequence.reason == FinishReason::Cancelled) {
    found->second.mailbox->push(Health{Health::State::Stopped}.refusal());
  } else {
    found->second.mailbox->push(sequence);
  }
  if (--found->second.unfinished_sequences == 0) open_.erase(found);
}

void Dispatcher::deliver(const RequestFailed& failed) {
  if (const auto entry = open_.extract(failed.request)) entry.mapped().mailbox->push(to_api_error(failed));
}

void Dispatcher::judge(const VerdictChanged& change) {
  if (change.permanent) return shut(change.verdict);
  const bool is_live = health_.state == Health::State::Ready || health_.state == Health::State::Stalled;
  if (!is_live || (change.verdict && change.verdict->kind == VerdictKind::NonFinite)) return;
  const bool moves = !change.verdict || change.verdict->kind == VerdictKind::Slow;
  health_ = moves ? Health{Health::State::Ready} : Health{Health::State::Stalled, change.verdict};
}

void Dispatcher::reopen() {
  if (health_.state != Health::State::Stopped) health_ = {Health::State::Loading};
}

void Dispatcher::close(const std::optional<Verdict>& verdict) {
  const std::lock_guard lock(mutex_);
  shut(verdict);
}

void Dispatcher::shut(const std::optional<Verdict>& verdict) {
  if (is_shut()) return;
  health_ = {verdict ? Health::State::Failed : Health::State::Stopped, verdict};
  metrics_.note_ranks({});
  for (const auto& [request, addressee] : open_) addressee.mailbox->push(health_.refusal());
}

std::map<RequestId, int> Dispatcher::admit(const Work& work, const std::shared_ptr<Mailbox>& mailbox) {
  const int sequences = work.choices();
  if (sequences > max_sequences_) {
    throw ApiError(
        HttpStatus::BadRequest, "too_many_sequences",
        fmt::format("The call asks for {} sequences, and the queue holds {}. Split it, or raise --max-queue.",
                    sequences, max_sequences_));
  }
  const std::lock_guard lock(mutex_);
  if (health_.state != Health::State::Ready) throw health_.refusal();
  if (sequences > max_sequences_ - open_sequences_) {
    throw ApiError(HttpStatus::TooManyRequests, "queue_full",
                   fmt::format("The queue is full: {} of its {} sequences are taken. Try again shortly.",
                               open_sequences_, max_sequences_));
  }
  open_sequences_ += sequences;
  RequestGroup group;
  std::map<RequestId, int> first_choices;
  for (int first = 0; const Prompt& prompt : work.prompts) {
    const RequestId request = fresh_request_id();
    first_choices[request] = std::exchange(first, first + work.options.sequences);
    open_[request] = {mailbox, work.options.sequences};
    group.requests.push_back({request, prompt, work.options});
  }
  controller_.send(std::move(group));
  return first_choices;
}

void Dispatcher::release(const std::map<RequestId, int>& requests, int sequences) {
  const std::lock_guard lock(mutex_);
  open_sequences_ -= sequences;
  for (const auto& [request, first_choice] : requests) {
    if (open_.contains(request)) controller_.send(CancelRequest{request});
  }
}

Health Dispatcher::health() const {
  const std::lock_guard lock(mutex_);
  return health_;
}

void Dispatcher::count_response(HttpStatus status) {
  const std::lock_guard lock(mutex_);
  metrics_.count_response(static_cast<int>(status));
}

std::string Dispatcher::render_metrics() const {
  const std::lock_guard lock(mutex_);
  return metrics_.render(health_.state == Health::State::Ready, open_sequences_, max_sequences_);
}

Call::Call(Dispatcher& dispatcher, const Work& work, std::function<bool()> client_left)
    : dispatcher_(dispatcher),
      client_left_(std::move(client_left)),
      first_choices_(dispatcher_.admit(work, mailbox_)),
      choices_(work.choices()) {}

Call::~Call() { dispatcher_.release(first_choices_, choices_); }

Call::Update Call::next() {
  while (!client_left_()) {
    auto mail = mailbox_->pop(kHangUpLatency);
    if (!mail) continue;
    if (std::holds_alternative<SequenceFinished>(*mail)) ++finished_;
    const auto number = [&](auto&& news) { return Update{first_choices_.at(news.request) + news.sequence, news}; };
    return std::visit(Overloaded{[](ApiError&& error) -> Update { throw ApiError(error); }, number}, std::move(*mail));
  }
  throw ClientLeft();
}

}  // namespace lockstep
