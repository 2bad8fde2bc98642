#include "ui/models/conversation.h"

#include "engine/base/overloaded.h"
#include "engine/base/units.h"
#include "ui/models/job.h"
#include "ui/models/text.h"

namespace lockstep::ui {
namespace {

Status working(const QString& word, std::optional<double> progress = std::nullopt) {
  return {.icon = Icon::Busy, .tone = Tone::Accent, .word = word, .progress = progress};
}

Status stopped_by_user() { return {Icon::Stop, Tone::Muted, "Stopped"}; }

Status figures(const SequenceFinished& result) {
  Status status{Icon::Check, Tone::Muted, result.reason == FinishReason::Stop ? "Finished" : "Token limit reached"};
  if (result.reason == FinishReason::Cancelled) status = stopped_by_user();
  const size_t tokens = result.tokens.size();
  status.detail = phrase("{} in, {} out", counted(result.prompt_tokens.size(), "token"), tokens);
  if (tokens > 0) status.detail += phrase(" · first in {:.2f} s", result.first_token_seconds);
  if (tokens > 1 && result.decode_seconds > 0) {
    status.detail += phrase(" · {:.1f} tok/s", static_cast<double>(tokens - 1) / result.decode_seconds);
  }
  status.detail += phrase(" · seed {}", result.seed);
  return status;
}

std::vector<ChatMessage> messages(const std::deque<Turn>& turns) {
  std::vector<ChatMessage> result;
  for (const Turn& turn : turns) {
    if (!turn.chat || turn.state != TurnState::Finished || turn.answer.isEmpty()) continue;
    result.push_back({"user", turn.prompt.toStdString()});
    result.push_back({"assistant", turn.answer.toStdString()});
  }
  result.push_back({"user", turns.back().prompt.toStdString()});
  return result;
}

}  // namespace

Conversation::Conversation(Job& job) : job_(job) { connect(&job, &Job::received, this, &Conversation::apply); }

QString Conversation::obstacle() const {
  const JobState& job = job_.state();
  if (!job.active()) return "Launch a model first.";
  if (job.phase == JobPhase::Stopping) return "The job is stopping.";
  if (job.model && !job.model->has_tokenizer) return "This model has no tokenizer, so it cannot read text.";
  if (busy()) return "An answer is being written.";
  return {};
}

void Conversation::ask(const QString& prompt, GenerationOptions options) {
  if (!obstacle().isEmpty()) return;
  if (turns_.size() == kMostTurns) turns_.pop_front();
  ++request_;
  turns_.push_back({.prompt = prompt, .options = std::move(options), .status = working("Waiting for the launch")});
  Q_EMIT turns_changed();
  if (job_.state().phase == JobPhase::Ready) submit();
}

void Conversation::cancel() {
  if (!busy()) return;
  if (turns_.back().state == TurnState::Queued) {
    advance(TurnState::Finished, stopped_by_user());
    return;
  }
  job_.send(CancelRequest{request_});
  advance(TurnState::Cancelling, working("Stopping"));
}

void Conversation::clear() {
  cancel();
  turns_.clear();
  Q_EMIT turns_changed();
}

void Conversation::submit() {
  Turn& turn = turns_.back();
  turn.chat = job_.state().model.value_or(RankReady{}).has_chat_template;
  Prompt prompt = turn.chat ? Prompt(messages(turns_)) : Prompt(turn.prompt.toStdString());
  job_.send(Request{request_, std::move(prompt), turn.options});
  advance(TurnState::Reading, working("Reading the prompt"));
}

void Conversation::apply(const Event& event) {
  if (!busy()) return;
  Turn& turn = turns_.back();
  std::visit(Overloaded{
                 [&](const JobReady&) {
                   if (turn.state == TurnState::Queued) submit();
                 },
                 [&](const PrefillProgress& read) {
                   if (read.request != request_ || turn.state != TurnState::Reading) return;
                   advance(turn.state, working(phrase("Reading the prompt: {} of {} tokens",
                                                      format_count(read.done_tokens), format_count(read.total_tokens)),
                                               static_cast<double>(read.done_tokens) / read.total_tokens));
                 },
                 [&](const TokenGenerated& token) {
                   if (token.request != request_) return;
                   turn.answer += to_qt(token.text);
                   const bool cancelling = turn.state == TurnState::Cancelling;
                   Status status = working(cancelling ? "Stopping" : "Writing");
                   status.detail = to_qt(counted(++turn.tokens, "token"));
                   advance(cancelling ? turn.state : TurnState::Writing, std::move(status));
                 },
                 [&](const SequenceFinished& result) {
                   if (result.request == request_) finish(result);
                 },
                 [&](const RequestFailed& failure) {
                   if (failure.request == request_) fail(to_qt(failure.failure.message));
                 },
                 [&](const VerdictChanged& change) {
                   if (turn.state != TurnState::Reading && turn.state != TurnState::Writing) return;
                   Status status =
                       change.verdict ? Status{Icon::Clock, Tone::Warning, "Held up"} : working("Carrying on");
                   status.detail = turn.status.detail;
                   advance(turn.state, std::move(status));
                 },
                 [&](const JobEnded& end) { fail(end.failure ? to_qt(end.failure->message) : "The job has ended."); },
                 [](const auto&) {},
             },
             event);
}

void Conversation::advance(TurnState state, Status status) {
  turns_.back().state = state;
  turns_.back().status = std::move(status);
  Q_EMIT last_turn_changed();
}

void Conversation::finish(const SequenceFinished& result) {
  QString& answer = turns_.back().answer;
  answer += to_qt(result.text).mid(answer.size());
  advance(TurnState::Finished, figures(result));
}

void Conversation::fail(const QString& why) {
  advance(TurnState::Failed, {Icon::Cross, Tone::Bad, "Not finished", why});
  Q_EMIT failed(turns_.back().prompt);
}

}  // namespace lockstep::ui
