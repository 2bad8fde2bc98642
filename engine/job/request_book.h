#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/cluster/protocol/messages.h"
#include "engine/job/controller.h"
#include "engine/job/request_window.h"

namespace lockstep {

/// Throws bad input for a request that a job with `open` others must not take.
void check_admission(const Request& request, size_t open, bool id_is_taken);

/// A job's open requests. It sees to it that each ends exactly once, whatever becomes of the leader.
class RequestBook {
 public:
  explicit RequestBook(EventSink sink) : sink_(std::move(sink)) {}

  bool empty() const { return open_.empty(); }

  /// These answer at once what needs no leader, and queue the rest for it.
  void submit(Request request);
  void cancel(CancelRequest command);
  void measure() { unsent_.emplace_back(MeasureDevice{}); }

  /// What is queued and may go to the leader now, in as few messages as will hold it.
  std::vector<LeaderCommands> take_unsent(const JobPlan& plan);

  /// Passes the leader's report on, unless its request has ended.
  void accept(const RequestAccepted& accepted) { window_.note_accepted(accepted.request); }
  void accept(const PrefillProgress& progress);
  void accept(const TokenGenerated& token);
  void accept(SequenceFinished result);
  void accept(const RequestFailed& failure);

  /// Ends every open request, with the failure or else as cancelled, and refuses all later ones.
  void close(const std::optional<Failure>& failure);

 private:
  struct Open {
    std::map<int, std::string> texts;  ///< So far, of each unfinished sequence.
    std::vector<TokenId> prompt_tokens;
  };

  void end_as_cancelled(RequestId request, const Open& open);

  EventSink sink_;
  std::map<RequestId, Open> open_;
  RequestWindow window_;
  std::vector<LeaderCommand> unsent_;  ///< Other than requests.
  std::optional<Failure> refusal_;
};

}  // namespace lockstep
