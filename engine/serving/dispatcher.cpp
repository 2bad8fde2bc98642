#include "engine/serving/dispatcher.h"

#include <algorithm>
#include <span>
#include <utility>

#include "engine/base/overloaded.h"
#include "engine/base/units.h"
#include "engine/serving/verify/recipe.h"

namespace lockstep {
namespace {

constexpr size_t kShortCallBytes = size_t{64} << 10;

ApiError to_api_error(const RequestFailed& failed) {
  const auto& [kind, message, code] = failed.failure;
  if (code == ErrorCode::PromptTooLong) return {HttpStatus::BadRequest, "context_length_exceeded", message};
  if (!failed.option.empty()) return {HttpStatus::BadRequest, "unsupported_parameter", message, failed.option};
  if (kind == ErrorKind::BadInput) return {HttpStatus::BadRequest, "invalid_value", message};
  if (failed.nonfinite_step) return {HttpStatus::InternalError, "nonfinite", message};
  if (code == ErrorCode::CrashesRanks) return {HttpStatus::InternalError, "crashed", message};
  return {HttpStatus::Unavailable, "job_failed", message};
}

/// What the work's requests take in memory. Each has a copy of the options.
size_t request_bytes(const Work& work) {
  size_t bytes = work.prompts.size() * option_bytes(work.options);
  for (const Prompt& prompt : work.prompts) bytes += prompt_bytes(prompt);
  return bytes;
}

}  // namespace

void Dispatcher::handle(const Event& event) {
  const std::lock_guard lock(mutex_);
  const bool was_closed = monitor_.is_closed();
  monitor_.handle(event);
  if (monitor_.is_closed() && !was_closed) end_open_calls();
  std::visit(Overloaded{[&](const JobPlanned& job) {
                          metrics_.note_plan(job.plan);
                          context_ = job.plan.context;
                          recipe_ = std::make_shared<const std::string>(job_recipe(job));
                        },
                        [&](const Telemetry& telemetry) { metrics_.note_ranks(telemetry); },
                        [&](const PromptScored& scored) { deliver(scored); },
                        [&](const TokenGenerated& token) { deliver(token); },
                        [&](const SequenceFinished& sequence) { deliver(sequence); },
                        [&](const RequestFailed& failed) { deliver(failed); }, [](const auto& /*others*/) {}},
             event);
}

/// The mailbox of the request's call, if that still waits for an answer.
Dispatcher::Mailbox* Dispatcher::find_waiting(RequestId request) const {
  const auto found = mailboxes_.lower_bound(request);
  if (found == mailboxes_.end()) return nullptr;
  Mailbox* mailbox = found->second;
  return mailbox->first_request <= request && mailbox->unfinished_choices > 0 ? mailbox : nullptr;
}

void Dispatcher::deliver(const PromptScored& scored) {
  Mailbox* mailbox = find_waiting(scored.request);
  if (mailbox == nullptr) return;
  post(*mailbox, {.choice = mailbox->choice(scored.request, scored.sequence),
                  .scores = spellings_.compact(scored.scores),
                  .scores_prompt = true});
}

// A whole reply gets its text with the end of its sequence.
void Dispatcher::deliver(const TokenGenerated& token) {
  Mailbox* mailbox = find_waiting(token.request);
  if (mailbox == nullptr || (!mailbox->streams && !token.scores)) return;
  Update update{.choice = mailbox->choice(token.request, token.sequence),
                .scores = token.scores ? spellings_.compact(*token.scores) : Scores(),
                .prompt_length = static_cast<int>(token.prompt_tokens.size())};
  if (mailbox->streams) update.set_text(token);
  post(*mailbox, std::move(update));
}

void Dispatcher::deliver(const SequenceFinished& sequence) {
  const bool ran_no_model = sequence.tokens.empty() && sequence.reason == FinishReason::Stop;
  if (block_of(sequence.request) == id_block_ && !ran_no_model) metrics_.count(sequence);
  Mailbox* mailbox = find_waiting(sequence.request);
  if (mailbox == nullptr) return;
  // It was not this call that cancelled, so the job is ending.
  if (sequence.reason == FinishReason::Cancelled) return fail(*mailbox, server_is_stopping());
  if (--mailbox->unfinished_choices == 0 && !ran_no_model) monitor_.note_answered_call();
  auto& prompt_tokens = mailbox->prompt_tokens[sequence.request - mailbox->first_request];
  const bool is_first = !prompt_tokens;
  if (is_first) prompt_tokens = std::make_shared<std::vector<TokenId>>(sequence.prompt_tokens);
  Update update =
      last_update(mailbox->choice(sequence.request, sequence.sequence), sequence, prompt_tokens, mailbox->streams);
  update.end->recipe = recipe_;
  post(*mailbox, std::move(update), is_first ? std::span(sequence.prompt_tokens).size_bytes() : 0);
}

void Dispatcher::deliver(const RequestFailed& failed) {
  Mailbox* mailbox = find_waiting(failed.request);
  if (mailbox == nullptr) return;
  if (failed.nonfinite_step) monitor_.note_nonfinite_call();
  fail(*mailbox, to_api_error(failed));
}

void Dispatcher::post(Mailbox& mailbox, Update update, size_t shared_bytes) {
  const size_t bytes = update.bytes() + shared_bytes;
  mailbox.answer_bytes += bytes;
  answer_bytes_ += bytes;
  mailbox.updates.push_back(std::move(update));
  if (mailbox.updates.size() == 1) mailbox.wake();
  while (answer_bytes_ > limits_.answer_bytes) shed_largest_call();
}

void Dispatcher::shed_largest_call() {
  const auto unread_bytes = [](const auto& entry) { return entry.second->answer_bytes; };
  Mailbox& largest = *std::ranges::max_element(mailboxes_, {}, unread_bytes)->second;
  answer_bytes_ -= std::exchange(largest.answer_bytes, 0);
  largest.updates.clear();
  fail(largest, {HttpStatus::BadRequest, "answer_too_large",
                 fmt::format("The server holds at most {} of answers that have not been read, and this call's are the "
                             "largest. Stream them and read as they come, or ask for fewer.",
                             format_bytes(static_cast<int64_t>(limits_.answer_bytes)))});
}

void Dispatcher::fail(Mailbox& mailbox, const ApiError& error) {
  if (!mailbox.error) mailbox.error = error;
  cancel_requests(mailbox);
  mailbox.wake();
}

void Dispatcher::cancel_requests(Mailbox& mailbox) {
  if (std::exchange(mailbox.unfinished_choices, 0) == 0) return;
  controller_.send(CancelRequests{mailbox.first_request, mailbox.last_request()});
}

void Dispatcher::drain() {
  const std::lock_guard lock(mutex_);
  monitor_.drain();
}

void Dispatcher::close() {
  const std::lock_guard lock(mutex_);
  monitor_.close();
  end_open_calls();
}

void Dispatcher::end_open_calls() {
  metrics_.note_ranks({});
  const ApiError error = monitor_.health().refusal();
  for (const auto& [last_request, mailbox] : mailboxes_) {
    if (mailbox->unfinished_choices > 0) fail(*mailbox, error);
  }
}

int Dispatcher::kept_for_each_tenant() const {
  return limits_.tenants == 0 ? 0 : limits_.sequences / static_cast<int>(2 * limits_.tenants);
}

/// The places that other tenants may still claim.
int Dispatcher::kept_for_others(std::optional<size_t> tenant) const {
  int kept = 0;
  for (size_t other = 0; other < limits_.tenants; ++other) {
    if (other != tenant) kept += std::max(0, kept_for_each_tenant() - tenant_sequences_[other]);
  }
  return kept;
}

void Dispatcher::count_open(const Mailbox& mailbox, int sequences) {
  open_sequences_ += sequences;
  if (mailbox.tenant) tenant_sequences_.at(*mailbox.tenant) += sequences;
}

void Dispatcher::check_room(const Mailbox& mailbox) const {
  const int others = static_cast<int>(limits_.tenants) - (mailbox.tenant ? 1 : 0);
  if (const int most = limits_.sequences - others * kept_for_each_tenant(); mailbox.choices > most) {
    throw ApiError(
        HttpStatus::BadRequest, "too_many_sequences",
        fmt::format("The call asks for {} sequences, and the queue holds {}. Split it, or raise --max-queue.",
                    mailbox.choices, most));
  }
  if (const Health health = monitor_.health(); !health.admits_calls()) throw health.refusal();
  if (const int taken = open_sequences_ + kept_for_others(mailbox.tenant);
      mailbox.choices > limits_.sequences - taken) {
    throw ApiError(HttpStatus::TooManyRequests, "queue_full",
                   fmt::format("The queue is full: {} of its {} sequences are taken. Try again shortly.", taken,
                               limits_.sequences));
  }
  if (mailbox.prompt_bytes > kShortCallBytes && prompt_bytes_ + mailbox.prompt_bytes > limits_.prompt_bytes) {
    throw ApiError(HttpStatus::TooManyRequests, "queue_full",
                   fmt::format("The queue is full: it holds at most {} of prompts. Try again shortly.",
                               format_bytes(static_cast<int64_t>(limits_.prompt_bytes))));
  }
}

void Dispatcher::admit(const Work& work, Mailbox& mailbox) {
  // Every token's delivery needs the lock, so the prompts are copied before it is taken.
  mailbox.first_request = next_request_.fetch_add(std::ssize(work.prompts));
  mailbox.prompt_tokens.resize(work.prompts.size());
  mailbox.unfinished_choices = mailbox.choices;
  // Tenants count down from the end of the block, which the requests never reach.
  const CallerId caller =
      work.tenant ? id_block_ + (kIdsPerBlock - 1 - static_cast<CallerId>(*work.tenant)) : mailbox.first_request;
  RequestGroup group;
  for (RequestId id = mailbox.first_request; const Prompt& prompt : work.prompts) {
    group.requests.push_back({.id = id++,
                              .prompt = prompt,
                              .options = work.options,
                              .caller = caller,
                              .cache_salt = work.cache_salt,
                              .kind = work.kind});
  }
  const std::lock_guard lock(mutex_);
  check_room(mailbox);
  mailboxes_[mailbox.last_request()] = &mailbox;
  count_open(mailbox, mailbox.choices);
  prompt_bytes_ += mailbox.prompt_bytes;
  controller_.send(std::move(group));
}

std::optional<Update> Dispatcher::take(Mailbox& mailbox) {
  const std::lock_guard lock(mutex_);
  if (mailbox.updates.empty() && mailbox.error) throw ApiError(*mailbox.error);
  if (mailbox.updates.empty()) return std::nullopt;
  Update update = std::move(mailbox.updates.front());
  mailbox.updates.pop_front();
  if (mailbox.streams && !update.scores_prompt) {
    mailbox.answer_bytes -= update.bytes();
    answer_bytes_ -= update.bytes();
  }
  return update;
}

void Dispatcher::throw_if_failed(const Mailbox& mailbox) const {
  const std::lock_guard lock(mutex_);
  if (mailbox.error) throw ApiError(*mailbox.error);
}

void Dispatcher::release(Mailbox& mailbox) {
  const std::lock_guard lock(mutex_);
  cancel_requests(mailbox);
  mailboxes_.erase(mailbox.last_request());
  count_open(mailbox, -mailbox.choices);
  prompt_bytes_ -= mailbox.prompt_bytes;
  answer_bytes_ -= mailbox.answer_bytes;
}

bool Dispatcher::has_open_calls() const {
  const std::lock_guard lock(mutex_);
  return !mailboxes_.empty();
}

Health Dispatcher::health() const {
  const std::lock_guard lock(mutex_);
  return monitor_.health();
}

void Dispatcher::count_response(HttpStatus status) {
  const std::lock_guard lock(mutex_);
  metrics_.count_response(static_cast<int>(status));
}

void Dispatcher::count_call(const RequestRecord& record) {
  const std::lock_guard lock(mutex_);
  metrics_.count(record);
}

std::string Dispatcher::render_metrics() const {
  const std::lock_guard lock(mutex_);
  return metrics_.render(monitor_.health(), open_sequences_, limits_.sequences);
}

Call::Call(Dispatcher& dispatcher, const Work& work, std::function<void()> wake)
    : dispatcher_(dispatcher),
      mailbox_{work.streams, work.choices(), request_bytes(work), std::move(wake), work.tenant} {
  dispatcher_.admit(work, mailbox_);
}

std::optional<Update> Call::next() {
  std::optional<Update> update = dispatcher_.take(mailbox_);
  if (update && update->end) ++ended_choices_;
  return update;
}

}  // namespace lockstep
