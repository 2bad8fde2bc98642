#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/job/controller.h"
#include "engine/serving/health.h"
#include "engine/serving/http/api_error.h"
#include "engine/serving/metrics.h"
#include "engine/serving/request_ids.h"
#include "engine/serving/update.h"
#include "engine/serving/work.h"

namespace lockstep {

/// For all open calls together.
struct DispatchLimits {
  int sequences = 0;
  size_t prompt_bytes = size_t{256} << 20;  ///< Beyond it only short calls are admitted.
  size_t answer_bytes = size_t{512} << 20;  ///< That clients have yet to take. Beyond it the largest call fails.

  /// The named keys. Half of the queue is kept for them in equal parts, and the calls of each share one fair turn.
  size_t tenants = 0;
};

/// Lets many callers share one job. It admits their calls, and sorts the job's events into a mailbox for each, so that
/// the job never waits for a reader. Any thread may use it, and nothing waits.
class Dispatcher {
 public:
  Dispatcher(Controller& controller, DispatchLimits limits)
      : controller_(controller), limits_(limits), tenant_sequences_(limits.tenants) {}

  /// Takes every event of the job.
  void handle(const Event& event);

  /// Refuses later calls, and lets the open ones finish.
  void drain();

  /// Ends the open calls and refuses all later ones, because the server stops.
  void close();

  bool has_open_calls() const;
  Health health() const;

  /// The most tokens of a sequence. It is 0 until the job has a plan.
  int context() const { return context_; }

  void count_response(HttpStatus status);
  void count_call(const RequestRecord& record);
  std::string render_metrics() const;

 private:
  friend class Call;

  /// A call's requests have consecutive ids, one for each prompt.
  struct Mailbox {
    bool streams = false;
    int choices = 0;
    size_t prompt_bytes = 0;
    std::function<void()> wake;
    std::optional<size_t> tenant;
    RequestId first_request = 0;
    std::vector<std::shared_ptr<const std::vector<TokenId>>> prompt_tokens;  ///< For each prompt, once one answer ends.
    int unfinished_choices = 0;                                              ///< None once the call has failed.
    std::deque<Update> updates;
    size_t answer_bytes = 0;  ///< Of those. Those of a whole reply or a prompt count until the call ends.
    std::optional<ApiError> error;

    RequestId last_request() const { return first_request + std::ssize(prompt_tokens) - 1; }
    int choice(RequestId request, int sequence) const {
      return static_cast<int>((request - first_request) * (choices / std::ssize(prompt_tokens))) + sequence;
    }
  };

  void admit(const Work& work, Mailbox& mailbox);
  std::optional<Update> take(Mailbox& mailbox);
  void throw_if_failed(const Mailbox& mailbox) const;
  void release(Mailbox& mailbox);

  // These need the lock.
  int kept_for_each_tenant() const;
  int kept_for_others(std::optional<size_t> tenant) const;
  void count_open(const Mailbox& mailbox, int sequences);
  void check_room(const Mailbox& mailbox) const;
  Mailbox* find_waiting(RequestId request) const;
  void deliver(const PromptScored& scored);
  void deliver(const TokenGenerated& token);
  void deliver(const SequenceFinished& sequence);
  void deliver(const RequestFailed& failed);
  void post(Mailbox& mailbox, Update update, size_t shared_bytes = 0);
  void shed_largest_call();
  void fail(Mailbox& mailbox, const ApiError& error);
  void cancel_requests(Mailbox& mailbox);
  void end_open_calls();

  Controller& controller_;
  const DispatchLimits limits_;
  mutable std::mutex mutex_;
  HealthMonitor monitor_;
  const RequestId id_block_ = fresh_id_block();
  std::atomic<RequestId> next_request_ = id_block_;
  std::map<RequestId, Mailbox*> mailboxes_;  ///< By their last request.
  std::atomic<int> context_ = 0;
  std::shared_ptr<const std::string> recipe_;
  int open_sequences_ = 0;
  std::vector<int> tenant_sequences_;  ///< Of those.
  size_t prompt_bytes_ = 0;
  size_t answer_bytes_ = 0;
  SpellingTable spellings_;
  Metrics metrics_;
};

/// The requests of one HTTP call, from admission on. They share one fair turn in the job. What is unfinished at the end
/// of its scope is cancelled.
class Call {
 public:
  /// Throws an ApiError if the job is not ready or the queue is full. After next() has given nothing, `wake` is called
  /// when it has more, from any thread. It must not wait, nor use the dispatcher.
  Call(Dispatcher& dispatcher, const Work& work, std::function<void()> wake);
  ~Call() { dispatcher_.release(mailbox_); }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  /// Whether next() has given the end of every choice.
  bool done() const { return ended_choices_ == mailbox_.choices; }

  /// The next update, if there is one. Once those are used up, it throws an ApiError if the call has failed.
  std::optional<Update> next();

  /// A call that is done can still fail, for the memory that its unread reply takes.
  void throw_if_failed() const { dispatcher_.throw_if_failed(mailbox_); }

 private:
  Dispatcher& dispatcher_;
  Dispatcher::Mailbox mailbox_;
  int ended_choices_ = 0;
};

}  // namespace lockstep
