#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <variant>
#include <vector>

#include "engine/base/queue.h"
#include "engine/controller/controller.h"
#include "engine/serving/api_error.h"
#include "engine/serving/metrics.h"
#include "engine/serving/work.h"

namespace lockstep {

/// Whether the job takes requests, and if not, why.
struct Health {
  enum class State : uint8_t { Loading, Ready, Stalled, Failed, Stopped };

  State state = State::Loading;
  std::optional<Verdict> verdict;  ///< If it has stalled or failed.

  /// What a call is told, unless the job is ready.
  ApiError refusal() const;
};

/// Lets many threads share one job. It admits their calls, and sorts the job's events into a mailbox for each, so that
/// the job never waits for a reader. A mailbox holds at most its call's whole answer.
class Dispatcher {
 public:
  /// `max_sequences` bounds the sequences of all open calls together.
  Dispatcher(Controller& controller, int max_sequences) : controller_(controller), max_sequences_(max_sequences) {}

  /// Takes every event of the job, and never waits.
  void handle(const Event& event);

  /// Ends the open calls and refuses all later ones: with the verdict, or else because the server stops.
  void close(const std::optional<Verdict>& verdict);

  Health health() const;
  void count_response(HttpStatus status);
  std::string render_metrics() const;

 private:
  friend class Call;
  using Mailbox = Queue<std::variant<TokenGenerated, SequenceFinished, ApiError>>;

  struct Addressee {
    std::shared_ptr<Mailbox> mailbox;
    int unfinished_sequences = 0;
  };

  /// Returns the first choice of each request.
  std::map<RequestId, int> admit(const Work& work, const std::shared_ptr<Mailbox>& mailbox);
  void release(const std::map<RequestId, int>& requests, int sequences);

  // These need the lock.
  void deliver(const SequenceFinished& sequence);
  void deliver(const RequestFailed& failed);
  void judge(const VerdictChanged& change);
  void reopen();
  void shut(const std::optional<Verdict>& verdict);
  bool is_shut() const { return health_.state == Health::State::Failed || health_.state == Health::State::Stopped; }

  Controller& controller_;
  const int max_sequences_;
  mutable std::mutex mutex_;
  Health health_;
  std::map<RequestId, Addressee> open_;
  int open_sequences_ = 0;
  Metrics metrics_;
};

/// The requests of one HTTP call, from admission on. What is unfinished at the end of its scope is cancelled.
class Call {
 public:
  struct Update {
    int choice = 0;
    std::variant<TokenGenerated, SequenceFinished> news;
  };

  /// Throws an ApiError if the job is not ready or the queue is full.
  Call(Dispatcher& dispatcher, const Work& work, std::function<bool()> client_left);
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  bool done() const { return finished_ == choices_; }

  /// Waits for news. Throws an ApiError if a request fails, and ClientLeft if the client hangs up.
  Update next();

 private:
  Dispatcher& dispatcher_;
  std::function<bool()> client_left_;
  std::shared_ptr<Dispatcher::Mailbox> mailbox_ = std::make_shared<Dispatcher::Mailbox>();
  std::map<RequestId, int> first_choices_;
  int choices_;
  int finished_ = 0;
};

}  // namespace lockstep
