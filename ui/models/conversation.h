#pragma once

#include <QObject>
#include <deque>
#include <optional>

#include "engine/controller/events.h"
#include "ui/models/status.h"

namespace lockstep::ui {

class Job;

enum class TurnState : uint8_t { Queued, Reading, Writing, Cancelling, Finished, Failed };

/// A prompt and its answer.
struct Turn {
  QString prompt;
  GenerationOptions options;
  QString answer;  ///< Only ever grows.
  TurnState state = TurnState::Queued;
  Status status;  ///< Its progress, its figures or why it failed.
  int tokens = 0;
  bool chat = false;

  bool open() const { return state < TurnState::Finished; }
};

/// The playground's prompts and answers, one request at a time. A model with a chat template is sent the earlier turns
/// too; any other continues each prompt on its own.
class Conversation : public QObject {
  Q_OBJECT

 public:
  static constexpr size_t kMostTurns = 200;

  explicit Conversation(Job& job);

  const std::deque<Turn>& turns() const { return turns_; }
  bool busy() const { return !turns_.empty() && turns_.back().open(); }

  /// Why no prompt can be sent now; empty if one can.
  QString obstacle() const;

  /// During a launch, the prompt waits until the job is ready.
  void ask(const QString& prompt, GenerationOptions options);
  void cancel();

  /// Also cancels an open request.
  void clear();

 Q_SIGNALS:
  void turns_changed();
  void last_turn_changed();
  void failed(const QString& prompt);

 private:
  void apply(const Event& event);
  void submit();
  void advance(TurnState state, Status status);
  void finish(const SequenceFinished& result);
  void fail(const QString& why);

  Job& job_;
  std::deque<Turn> turns_;
  RequestId request_ = 0;  ///< Of the last turn.
};

}  // namespace lockstep::ui
