#include "engine/job/daemon/server.h"

#include <algorithm>
#include <atomic>
#include <map>

#include "engine/base/overloaded.h"
#include "engine/base/queue.h"
#include "engine/cluster/agent/connection.h"
#include "engine/job/daemon/client.h"
#include "engine/job/daemon/local_jobs.h"
#include "engine/job/daemon/served_job.h"
#include "engine/os/private_socket.h"
#include "engine/os/waiting.h"
#include "engine/serving/request_ids.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

/// The first of the client's block of request ids. Adding it turns the client's own ids into the job's.
using ClientId = RequestId;

constexpr auto kTickInterval = 200ms;
constexpr size_t kMaxClients = 64;  // Later ones wait in the system's backlog.
constexpr int kEventsPerRound = 1024;

bool is_idle(const RankStatus& rank) {
  return rank.process == ProcessState::Alive && rank.recorder.phase == RankPhase::Idle;
}

struct Client {
  Connection connection;
  bool follows = false;
  bool has_asked = false;  ///< It has sent requests.
  bool outlived_job = false;
  std::string last_summary;
  int64_t missed_log_lines = 0;

  void send(const FromController& message) { connection.send(encode(message)); }
};

/// One thread serves all clients and never waits for any. The controller has its own, and never waits for this one.
class JobServer {
 public:
  JobServer(std::string id, UniqueFd owner, const ControllerFactory& make_controller)
      : id_(std::move(id)), controller_(make_controller(sink())) {
    clients_.emplace(owner_, Client{Connection(std::move(owner)), true});
  }

  /// What is thrown here is a crash. Unwinding would remove the entry, and the job would vanish without a word.
  void run(const std::atomic<Shutdown>& shutdown) noexcept {
    while (!dismissed_ || is_active()) {
      wait();
      if (shutdown == Shutdown::Now || (shutdown == Shutdown::AfterOpenCalls && has_drained())) dismiss();
      admit_client();
      for (auto entry = clients_.begin(); entry != clients_.end();) {
        entry = attend(entry->first, entry->second) ? std::next(entry) : clients_.erase(entry);
      }
      relay_events();
      tick();
    }
    job_.reset();
    for (auto& [id, client] : clients_) client.connection.drain();
  }

 private:
  EventSink sink() {
    return [this](Event event) {
      events_.push(std::move(event));
      wake_fd_.ring();
    };
  }

  bool is_active() const { return job_ && !job_->ended(); }
  bool is_detached() const { return job_ && job_->detached(); }

  void wait() {
    std::vector<pollfd> watched{{wake_fd_.descriptor(), POLLIN, 0},
                                {clients_.size() < kMaxClients ? listener_.get() : -1, POLLIN, 0}};
    for (const auto& [id, client] : clients_) watched.push_back(client.connection.interest());
    poll_until(watched, next_tick_);
    wake_fd_.silence();
  }

  /// The first call makes the API refuse new calls.
  bool has_drained() {
    ApiServer* api = job_ ? job_->api() : nullptr;
    if (api != nullptr && !std::exchange(draining_, true)) api->drain();
    return api == nullptr || !api->is_draining();
  }

  void dismiss() {
    if (!std::exchange(dismissed_, true) && is_active()) job_->send(StopJob{});
  }

  void admit_client() {
    if (clients_.size() >= kMaxClients) return;
    UniqueFd socket = accept_own_user(listener_);
    if (!socket || !job_) return;
    clients_.emplace(fresh_id_block(), Client{Connection(std::move(socket))});
    publish_summary();
  }

  /// Returns false once the client has gone.
  bool attend(ClientId id, Client& client) {
    try {
      for (const std::string& frame : client.connection.exchange())
        handle_command(id, client, decode<ToController>(frame));
      if (client.connection.open() && !client.outlived_job) return true;
    } catch (const Error&) {
      // Its stream is damaged, or of another version, which it can tell from ours.
    }
    if (client.has_asked) cancel(id, {0, kIdsPerBlock - 1});
    if (id == owner_ && !is_detached()) {
      dismiss();
      if (is_active()) job_->send(StopJob{});  // Nobody waits for a gentle end.
    }
    return false;
  }

  void handle_command(ClientId id, Client& client, ToController message) {
    if (auto* command = std::get_if<Command>(&message)) return handle_command(id, client, std::move(*command));
    if (auto* carried = std::get_if<CarriedSsh>(&message)) carried_ = std::move(*carried);
    if (!job_) return;
    if (std::holds_alternative<FollowJob>(message) && !std::exchange(client.follows, true)) {
      for (Event& event : job_->replay()) client.send(std::move(event));
      client.send(CaughtUp{});
    }
    if (std::holds_alternative<DetachJob>(message) && id == owner_) job_->detach();
    if (auto* order = std::get_if<ServeApi>(&message)) job_->serve(std::move(*order));
    if (auto* order = std::get_if<RunBatch>(&message)) job_->run_batch(std::move(*order));
    if (std::holds_alternative<StopBatch>(message)) job_->stop_batch();
    publish_summary();
  }

  void handle_command(ClientId id, Client& client, Command command) {
    const auto stop = [&](StopJob order) {
      if (is_active()) job_->send(order);
      dismissed_ = dismissed_ || is_detached();
    };
    const auto pass_on = [&](auto other) {
      if (is_active()) job_->send(std::move(other));
    };
    std::visit(Overloaded{stop, [&](CancelRequest order) { cancel(id, {order.request, order.request}); },
                          [&](CancelRequests range) { cancel(id, range); },
                          [&](LaunchJob order) { launch(id, client, std::move(order)); },
                          [&](Request request) { submit(id, client, {{std::move(request)}}); },
                          [&](RequestGroup group) { submit(id, client, std::move(group)); }, pass_on},
               std::move(command));
  }

  void launch(ClientId id, Client& client, LaunchJob order) {
    try {
      if (job_ || dismissed_ || id != owner_) throw job_running_already();
      job_.emplace(id_, std::move(order), std::exchange(carried_, std::nullopt), *controller_, sink());
      publish_summary();
    } catch (const std::exception& error) {
      client.send(Event(JobEnded{.failure = to_failure(error)}));
    }
  }

  void submit(ClientId id, Client& client, RequestGroup given) {
    client.has_asked = true;
    RequestGroup admitted;
    for (Request& request : given.requests) {
      if (block_of(request.id) == 0) {
        request.id += id;
        admitted.requests.push_back(std::move(request));
      } else {
        client.send(
            Event(RequestFailed{request.id, to_failure(bad_input("Request ids run from 0 to {}.", kIdsPerBlock - 1))}));
      }
    }
    controller_->send(std::move(admitted));
  }

  void cancel(ClientId id, CancelRequests range) {
    if (block_of(range.first) != 0 || block_of(range.last) != 0) return;
    controller_->send(CancelRequests{id + range.first, id + range.last});
  }

  void relay_events() {
    for (int count = 0; count < kEventsPerRound; ++count) {
      std::optional<Event> event = events_.pop();
      if (!event) return;
      relay(std::move(*event));
    }
    wake_fd_.ring();
  }

  void relay(Event event) {
    if (job_) job_->handle(event);
    if (RequestId* request = request_of(event)) {
      const auto sender = clients_.find(block_of(*request));
      if (sender == clients_.end()) return;
      *request -= sender->first;
      return sender->second.send(std::move(event));
    }
    if (std::holds_alternative<RequestCounts>(event)) return;  // The summary has them.
    if (const auto* telemetry = std::get_if<Telemetry>(&event); telemetry != nullptr && !is_news(*telemetry)) return;
    // A client that acts on such an event has the summary that goes with it.
    if (!can_be_spared(event)) publish_summary();
    if (job_ && job_->ended() && !job_->detached()) {
      job_.reset();
      for (auto& [id, client] : clients_) client.outlived_job = id != owner_;
    }
    broadcast(event);
  }

  /// An idle job's is passed on once a second, so that a window that only watches it costs next to nothing.
  bool is_news(const Telemetry& telemetry) {
    if (!std::ranges::all_of(telemetry.ranks, is_idle)) {
      idle_until_.reset();
    } else if (!idle_until_ || has_passed(idle_until_)) {
      idle_until_ = deadline_in(kSummaryInterval);
    } else {
      return false;
    }
    return true;
  }

  void broadcast(const Event& event) {
    std::string frame;
    for (auto& [id, client] : clients_) {
      if (!client.follows) continue;
      if (client.connection.congested() && can_be_spared(event)) {
        client.missed_log_lines += std::holds_alternative<LogLine>(event) ? 1 : 0;
        continue;
      }
      if (const int64_t missed = std::exchange(client.missed_log_lines, 0); missed > 0) {
        client.send(Event(LogLine{.host = machine_name(),
                                  .text = fmt::format("{} log lines were dropped while nobody read them.", missed)}));
      }
      if (frame.empty()) frame = encode<FromController>(event);
      client.connection.send(frame);
    }
  }

  void tick() {
    if (!has_passed(next_tick_)) return;
    next_tick_ = deadline_in(kTickInterval);
    if (job_) job_->tick();
    if (has_passed(next_heartbeat_)) {
      next_heartbeat_ = deadline_in(kSummaryInterval);
      for (auto& [id, client] : clients_) client.last_summary.clear();
    }
    publish_summary();
  }

  void publish_summary() {
    if (!job_ || clients_.empty()) return;
    const std::string frame = encode<FromController>(job_->summary());
    for (auto& [id, client] : clients_) {
      if (client.connection.congested() || client.last_summary == frame) continue;
      client.last_summary = frame;
      client.connection.send(frame);
    }
  }

  // First, so that they close last: a client takes that for the end of all else.
  std::map<ClientId, Client> clients_;
  const ClientId owner_ = fresh_id_block();
  const std::string id_;
  const UniqueFd listener_ = listen_privately(job_socket_name(id_));
  Deadline next_tick_ = deadline_in(kTickInterval);
  Deadline next_heartbeat_ = deadline_in(kSummaryInterval);
  Deadline idle_until_;
  bool draining_ = false;
  bool dismissed_ = false;
  std::optional<CarriedSsh> carried_;

  Queue<Event> events_;
  WakeFd wake_fd_;
  std::unique_ptr<Controller> controller_;
  std::optional<ServedJob> job_;
};

}  // namespace

void run_job_server(std::string id, UniqueFd owner, const ControllerFactory& make_controller,
                    const std::atomic<Shutdown>& shutdown) {
  JobServer(std::move(id), std::move(owner), make_controller).run(shutdown);
}

}  // namespace lockstep
