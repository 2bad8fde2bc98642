#pragma once

#include <QObject>

#include "engine/job/events.h"
#include "ui/state/chat/turn_tree.h"

namespace lockstep::ui {

class Job;
class DocumentStore;

/// The playground's prompts and answers, one request at a time. It saves itself whenever a turn begins or ends.
class Conversation : public QObject {
  Q_OBJECT

 public:
  Conversation(Job& job, DocumentStore& store);

  /// Keeps what there is of an open answer.
  ~Conversation() override;

  const TurnTree& tree() const { return tree_; }
  const std::vector<Turn>& turns() const { return tree_.shown(); }
  QString title() const;
  bool busy() const { return activity_ != Activity::None; }

  /// A reply's progress while it is open, and then how it ended.
  Status status(const Reply& reply) const;

  /// Why no prompt can be sent now; empty if one can.
  QString obstacle() const;

  /// With `chat`, a model that has a chat template is sent the earlier turns too. During a launch, the prompt waits
  /// until the job is ready. The options must be ones that read_sampling() takes.
  void ask(const QString& prompt, const FieldValues& options, bool chat);

  /// The same, as a new version of this turn.
  void ask_again(size_t turn, const QString& prompt, const FieldValues& options, bool chat);

  /// Goes so many versions of the turn forward or back, unless version_obstacle() says why not.
  void step_version(size_t turn, int step);
  QString version_obstacle(size_t turn, int step) const;

  void choose_reply(size_t turn, int reply);
  void cancel();

  /// Each of these also cancels an open request.
  void start_new();
  void open(const QString& id);
  void remove();

 Q_SIGNALS:
  /// The turns from this one on are new, or gone.
  void turns_changed(size_t first);

  /// At most once for a batch of events.
  void last_turn_changed();
  void finished();
  void opened();
  void failed(const QString& prompt);

 private:
  enum class Activity : uint8_t { None, Queued, Reading, Writing, Cancelling };

  void apply(const Event& event);
  void submit();
  void finish(const SequenceFinished& result);
  void close_replies(ReplyState state, const QString& failure = {});
  void leave();
  void save();
  void announce();

  Job& job_;
  DocumentStore& store_;
  QString id_;
  TurnTree tree_;
  Activity activity_ = Activity::None;
  PrefillProgress prefill_;
  RequestId request_ = 0;  ///< Of the last turn.
  bool unannounced_ = false;
};

}  // namespace lockstep::ui
