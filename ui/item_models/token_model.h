#pragma once

#include "engine/job/events.h"
#include "ui/item_models/table_model.h"
#include "ui/state/chat/conversation_data.h"

namespace lockstep::ui {

class Job;

/// The probabilities behind a reply's tokens. They cost time, so answers are written without them; this asks again
/// with the same seed, which gives the same tokens.
class TokenModel : public TableModel<TokenScores> {
 public:
  enum Column : uint8_t { TokenColumn, ProbabilityColumn, OthersColumn };

  /// For a finished reply of the last of `turns`. `changed` is called when status() has.
  TokenModel(Job& job, std::span<const Turn> turns, int sequence, std::function<void()> changed);
  ~TokenModel() override;

  const Status& status() const { return status_; }

 private:
  QString text(const TokenScores& token, int column) const override;
  void apply(const Event& event);
  void conclude(Status status);

  Job& job_;
  Reply reply_;
  int sequence_;
  RequestId request_;
  bool open_ = true;
  Status status_;
  std::function<void()> changed_;
};

}  // namespace lockstep::ui
