#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/controller/controller.h"
#include "engine/protocol/messages.h"

namespace lockstep {

/// Throws bad input for a request that a job with `open` others must not take.
void check_admission(const Request& request, size_t open, bool id_is_taken);

/// The sequences that a request runs, each with its answer so far.
std::vector<BegunSequence> sequences_of(const Request& request);

/// A job's open requests. It sees to it that each ends exactly once, whatever becomes of the leader.
class RequestBook {
 public:
  explicit RequestBook(EventSink sink) : sink_(std::move(sink)) {}

  bool empty() const { return open_.empty(); }

  /// These answer at once what needs no leader, and queue the rest for it.
  void submit(Request request);
  void cancel(CancelRequest command);
  void measure() { unsent_.emplace_back(MeasureDevice{}); }

  /// What is queued for the leader, in as few messages as will hold it.
  std::vector<LeaderCommands> take_unsent();

  /// Passes the leader's report on, unless its request has ended.
  void accept(const PrefillProgress& progress);
  void accept(const TokenGenerated& token);
  void accept(const SequenceFinished& result);
  void accept(const RequestFailed& failure);

  /// Ends every open request, with the failure or else as cancelled, and refuses all later ones.
  void close(const std::optional<Failure>& failure);

 private:
  /// The text so far of each unfinished sequence.
  using Sequences = std::map<int, std::string>;

  void end_as_cancelled(RequestId request, const Sequences& sequences);

  EventSink sink_;
  std::map<RequestId, Sequences> open_;
  std::vector<LeaderCommand> unsent_;
  std::optional<Failure> refusal_;
};

}  // namespace lockstep
