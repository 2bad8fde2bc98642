#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/job/controller.h"

namespace lockstep {

/// A job's open requests with their answers so far: all that other ranks need to carry them on.
class OpenRequests {
 public:
  explicit OpenRequests(EventSink sink) : sink_(std::move(sink)) {}

  int64_t size() const { return std::ssize(open_); }

  /// Those that together take at most so much memory.
  std::vector<Prompt> prompts(size_t max_bytes) const;

  /// Gives the request a seed if it has none. One that cannot be kept is answered as failed.
  void add(Request request);

  /// The requests that the job does not have, in the order of their arrival, each from its last token. Copying them
  /// holds up every stream, so a few megabytes come at a time.
  RequestGroup take_unsent();
  bool has_unsent() const { return !unsent_.empty(); }

  /// The first of them, if an earlier job has lost it.
  std::optional<Request> take_orphan();

  /// Passes the job's report on, unless its request has ended.
  void accept(const TokenGenerated& token);
  void accept(SequenceFinished result);
  void accept(const RequestFailed& failed);

  /// Returns whether the job has it, and is to be told. Otherwise it ends now.
  bool cancel(RequestId request);

  /// For when no job has them.
  void end_all(const std::optional<Failure>& failure);

  /// The job has lost them all. Those that it was to cancel end now.
  void orphan();

 private:
  using Clock = std::chrono::steady_clock;

  struct Sequence {
    std::vector<AnswerToken> answer;
    std::string text;
    std::optional<Clock::time_point> first_token;
  };
  struct Entry {
    Request request;
    std::vector<TokenId> prompt_tokens;
    int64_t serial = 0;
    std::map<int, Sequence> unfinished;
    Clock::time_point arrival = Clock::now();
    bool cancelled = false;
    bool orphaned = false;
  };

  Request take_first_unsent();
  void end_as_cancelled(RequestId request);

  EventSink sink_;
  std::map<RequestId, Entry> open_;
  std::map<int64_t, RequestId> unsent_;  ///< By serial.
  int64_t next_serial_ = 0;
};

}  // namespace lockstep
