#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/fair_queue.h"
#include "engine/job/controller.h"
#include "engine/job/recovery/answer_log.h"

namespace lockstep {

/// A job's open requests, with their answers so far: all that other ranks need to carry them on. Each ends exactly
/// once, whatever becomes of the leader.
///
/// Requests go to the leader by fair turns, and only as far as request_memory.h allows. So no number of them takes the
/// leader past its plan, and no flood of prompts holds up the messages that carry tokens.
class RequestTable {
 public:
  /// `sink` gets the requests' tokens and ends.
  explicit RequestTable(EventSink sink) : sink_(std::move(sink)) {}

  bool empty() const { return entries_.empty(); }
  const RequestCounts& counts() const { return counts_; }
  std::vector<const Prompt*> prompts() const;

  /// Gives the request a seed if it has none. One that the job cannot take fails at once.
  void add(Request request);

  /// Those that are waiting end now. Returns the others, which the leader is to cancel.
  std::vector<RequestId> cancel(CancelRequests range);

  /// The requests that may go to the leader now, each from its last token.
  std::vector<Request> take(const JobPlan& plan);

  /// In place of that: only the oldest that recall() has taken from a leader, if one still waits.
  std::optional<Request> take_interrupted(const JobPlan& plan);

  /// These pass the leader's report on, if it concerns a request that this leader has.
  void accept(const RequestAccepted& accepted);
  void accept(const PrefillProgress& progress);
  void accept(PromptScored scored);
  void accept(TokenGenerated token);
  void accept(SequenceFinished result);
  void accept(RequestFailed failed);

  /// For a verdict with a Doubt, which it fills in. The leader's reports no longer count. The next leader makes the
  /// tokens in doubt again, and a request fails if one differs.
  void distrust(Verdict& verdict);

  /// Those that have failed so since the last call, and which the leader is to cancel.
  std::vector<RequestId> take_refuted() { return std::exchange(refuted_, {}); }

  /// The leader is lost, so its requests wait again. Those that it was to cancel end now.
  void recall();

  /// These end a request, if it is open, or all of them: with the failure, or else as cancelled. No leader is told.
  void end(RequestId request, const std::optional<Failure>& failure);
  void end_all(const std::optional<Failure>& failure);

 private:
  using Clock = std::chrono::steady_clock;

  /// The memory that a request takes in the leader.
  struct Footprint {
    int64_t unaccepted_bytes = 0;
    int64_t open_bytes = 0;

    int64_t total() const { return unaccepted_bytes + open_bytes; }
  };
  struct Sequence {
    std::vector<AnswerToken> answer;
    std::vector<Clock::time_point> times;  ///< When each of its tokens came. Those that the request brought have none.
    std::deque<TokenId> doubted;           ///< They have been passed on already, and are to follow `answer`.
    std::string text;
    std::optional<Clock::time_point> first_token;
    int scored_tokens = 0;  ///< Of the prompt. A new leader scores them again.
  };
  struct Entry {
    Request request;
    int64_t serial = 0;
    std::map<int, Sequence> unfinished;
    std::vector<TokenId> prompt_tokens;  ///< Once a leader has reported them.
    Clock::time_point arrival = Clock::now();
    Footprint footprint;  ///< From the moment that it leaves `arrivals_`.
    bool sent = false;
    bool cancelled = false;
    bool interrupted = false;

    /// Interrupted requests come first, and otherwise the older.
    std::pair<bool, int64_t> precedence() const { return {!interrupted, serial}; }
  };

  Entry* find_sent(RequestId request);
  Entry& take_arrival(const JobPlan& plan);
  bool fits(Footprint more, const JobPlan& plan, int64_t extra_bytes = 0) const;
  Request send(Entry& entry);
  void release(Entry& entry);
  void confirm(const TokenGenerated& token, Sequence& sequence);
  void count_off(const Sequence& sequence);
  void remove(RequestId request);

  EventSink sink_;
  std::map<RequestId, Entry> entries_;
  int64_t next_serial_ = 0;
  RequestCounts counts_;
  AnswerLog finished_;
  bool distrusts_leader_ = false;
  std::vector<RequestId> refuted_;

  // A request that is not sent is in one of these two.
  std::map<std::pair<bool, int64_t>, RequestId> arrivals_;  ///< By precedence.
  FairQueue backlog_;                                       ///< The leader had no room for these.

  Footprint in_leader_;
  std::map<CallerId, int> sent_by_caller_;
};

}  // namespace lockstep
