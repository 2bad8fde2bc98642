#include "ui/state/chat/conversation.h"

#include <QTimer>
#include <algorithm>
#include <utility>

#include "engine/base/overloaded.h"
#include "engine/base/units.h"
#include "engine/serving/request_ids.h"
#include "ui/state/fields/sampling_fields.h"
#include "ui/state/job/job.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"
#include "ui/storage/documents.h"

namespace lockstep::ui {
namespace {

constexpr int kCheckpointMilliseconds = 5000;

/// Its file then stays within kMostDocumentBytes, even if every character takes an escape.
constexpr qsizetype kMostCharacters = 32'000'000;

ReplyState state_after(FinishReason reason) {
  if (reason == FinishReason::Cancelled) return ReplyState::Stopped;
  return reason == FinishReason::Stop ? ReplyState::Finished : ReplyState::Limited;
}

}  // namespace

Conversation::Conversation(Job& job, DocumentStore& store) : job_(job), store_(store), id_(DocumentStore::fresh_id()) {
  connect(&job, &Job::received, this, &Conversation::apply);
  connect(&job.link(), &ControllerLink::drained, this, &Conversation::announce);
  connect(&job, &Job::left, this, [this] { close_replies(ReplyState::Failed, "The window has left the job."); });

  // A window that is killed then loses only the last seconds of an answer.
  auto* checkpoint = new QTimer(this);
  checkpoint->setSingleShot(true);
  connect(checkpoint, &QTimer::timeout, this, [this] {
    if (busy()) save();
  });
  connect(this, &Conversation::last_turn_changed, checkpoint, [checkpoint] {
    if (!checkpoint->isActive()) checkpoint->start(kCheckpointMilliseconds);
  });
}

Conversation::~Conversation() {
  if (busy()) save();
}

QString Conversation::title() const {
  constexpr qsizetype kLongest = 80;
  return turns().empty() ? QString() : turns().front().prompt.left(4 * kLongest).simplified().left(kLongest);
}

Status Conversation::status(const Reply& reply) const {
  if (reply.state != ReplyState::Open) return ending(reply);
  const JobState& job = job_.state();
  Status status{Icon::Busy, Tone::Accent, "Writing"};
  if (reply.tokens > 0) status.detail = to_qt(counted(reply.tokens, "token"));
  if (activity_ == Activity::Cancelling) {
    status.word = "Stopping";
  } else if (activity_ == Activity::Queued || job.restart) {
    status.word = job.restart ? "Waiting for the restart" : "Waiting for the launch";
  } else if (job.halted()) {
    status = {Icon::Clock, Tone::Warning, "Held up", status.detail};
  } else if (activity_ == Activity::Reading) {
    status.word = "Reading the prompt";
    if (prefill_.total_tokens == 0) return status;
    status.detail = phrase("{} of {} tokens", format_count(prefill_.done_tokens), format_count(prefill_.total_tokens));
    status.progress = static_cast<double>(prefill_.done_tokens) / prefill_.total_tokens;
  }
  return status;
}

QString Conversation::obstacle() const {
  if (QString reason = text_obstacle(job_.state()); !reason.isEmpty()) return reason;
  if (busy()) return "An answer is being written.";
  if (tree_.characters() < kMostCharacters) return {};
  return phrase("This conversation has reached the limit of {} characters. Start a new one.",
                format_count(kMostCharacters));
}

void Conversation::ask(const QString& prompt, const FieldValues& options, bool chat) {
  ask_again(turns().size(), prompt, options, chat);
}

void Conversation::ask_again(size_t turn, const QString& prompt, const FieldValues& options, bool chat) {
  if (!obstacle().isEmpty()) return;
  Turn next{.prompt = prompt,
            .options = options,
            .model = to_qt(job_.state().options.model),
            .chat = chat,
            .replies = std::vector<Reply>(read_sampling(options).sequences)};
  tree_.branch(turn, std::move(next));
  activity_ = Activity::Queued;
  if (job_.state().model) submit();  // Otherwise JobReady is still to come, even if the status says ready.
  save();
  Q_EMIT turns_changed(turn);
}

QString Conversation::version_obstacle(size_t turn, int step) const {
  if (busy()) return "An answer is being written.";
  const TurnTree::Versions versions = tree_.versions(turn);
  if (versions.index + step < 0) return "There is no earlier version.";
  return versions.index + step < versions.count ? "" : "There is no later version.";
}

void Conversation::step_version(size_t turn, int step) {
  if (!version_obstacle(turn, step).isEmpty()) return;
  tree_.show_version(turn, tree_.versions(turn).index + step);
  save();
  Q_EMIT turns_changed(turn);
}

void Conversation::choose_reply(size_t turn, int reply) {
  tree_.turn_at(turn).chosen = reply;
  save();
}

void Conversation::cancel() {
  if (activity_ == Activity::Queued) return close_replies(ReplyState::Stopped);
  if (!busy()) return;
  job_.send(CancelRequest{request_});
  activity_ = Activity::Cancelling;
  Q_EMIT last_turn_changed();
}

void Conversation::leave() {
  cancel();
  close_replies(ReplyState::Stopped);
  tree_ = {};
}

void Conversation::start_new() {
  leave();
  id_ = DocumentStore::fresh_id();
  Q_EMIT turns_changed(0);
}

void Conversation::open(const QString& id) {
  if (id == id_) return;
  store_.load(id, [this, id](const QJsonObject& document) {
    leave();
    id_ = id;
    tree_ = TurnTree(document);
    Q_EMIT turns_changed(0);
    Q_EMIT opened();
  });
}

void Conversation::remove() {
  const QString id = id_;
  start_new();
  store_.remove(id);
}

void Conversation::submit() {
  Turn& turn = tree_.last();
  turn.chat = turn.chat && job_.state().model.value().has_chat_template;
  request_ = fresh_request_id();
  prefill_ = {};
  activity_ = Activity::Reading;
  job_.send(Request{request_, make_prompt(turns()), read_sampling(turn.options)});
}

void Conversation::apply(const Event& event) {
  if (!busy()) return;
  const auto is_ours = [this](RequestId request, int sequence = 0) {
    return activity_ != Activity::Queued && request == request_ && sequence >= 0 &&
           sequence < std::ssize(tree_.last().replies);
  };
  unannounced_ = unannounced_ || !std::holds_alternative<Telemetry>(event);
  std::visit(Overloaded{
                 [&](const JobReady&) {
                   if (activity_ == Activity::Queued) submit();
                 },
                 [&](const PrefillProgress& read) {
                   if (is_ours(read.request)) prefill_ = read;
                 },
                 [&](const TokenGenerated& token) {
                   if (!is_ours(token.request, token.sequence)) return;
                   Reply& reply = tree_.last().replies[token.sequence];
                   reply.text += to_qt(token.text);
                   ++reply.tokens;
                   if (activity_ == Activity::Reading) activity_ = Activity::Writing;
                 },
                 [&](const SequenceFinished& result) {
                   if (is_ours(result.request, result.sequence)) finish(result);
                 },
                 [&](const RequestFailed& failure) {
                   if (is_ours(failure.request)) close_replies(ReplyState::Failed, to_qt(failure.failure.message));
                 },
                 [&](const JobEnded& end) {
                   close_replies(ReplyState::Failed, end.failure ? to_qt(end.failure->message) : "The job has ended.");
                 },
                 [](const auto&) {},
             },
             event);
}

void Conversation::finish(const SequenceFinished& result) {
  std::vector<Reply>& replies = tree_.last().replies;
  Reply& reply = replies[result.sequence];
  reply.text += to_qt(result.text).mid(reply.text.size());
  reply.tokens = static_cast<int>(result.tokens.size());
  reply.state = state_after(result.reason);
  reply.figures = {static_cast<int>(result.prompt_tokens.size()),
                   result.cached_tokens,
                   result.drafted_tokens,
                   result.accepted_tokens,
                   result.seed,
                   result.first_token_seconds,
                   result.decode_seconds};
  if (std::ranges::count(replies, ReplyState::Open, &Reply::state) == 0) close_replies(ReplyState::Finished);
}

void Conversation::close_replies(ReplyState state, const QString& failure) {
  if (std::exchange(activity_, Activity::None) == Activity::None) return;
  for (Reply& reply : tree_.last().replies) {
    if (reply.state != ReplyState::Open) continue;
    reply.state = state;
    reply.failure = failure;
  }
  save();
  Q_EMIT last_turn_changed();
  Q_EMIT finished();
  if (state == ReplyState::Failed) Q_EMIT failed(tree_.last().prompt);
}

void Conversation::save() { store_.save(id_, title(), tree_.to_document()); }

void Conversation::announce() {
  if (std::exchange(unannounced_, false) && busy()) Q_EMIT last_turn_changed();
}

}  // namespace lockstep::ui
