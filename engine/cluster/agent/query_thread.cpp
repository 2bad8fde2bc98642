#include "engine/cluster/agent/query_thread.h"

#include <atomic>
#include <thread>

#include <sys/eventfd.h>

#include "engine/base/error.h"
#include "engine/base/queue.h"
#include "engine/os/unique_fd.h"

namespace lockstep {

using namespace std::chrono_literals;

struct QueryThread::Shared : Line {
  UniqueFd bell{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  Queue<HostQuery> queries;
  Queue<Task> posted;
  Queue<bool> finished;
  std::atomic<bool> wanted = true;

  bool post(Task task) override {
    if (!wanted) return false;
    posted.push(std::move(task));
    ::eventfd_write(bell.get(), 1);
    return true;
  }
};

QueryThread::QueryThread() : shared_(std::make_shared<Shared>()) {
  if (!shared_->bell) throw system_error("Cannot start the agent's second thread");
  std::thread([shared = shared_] {
    while (shared->wanted) {
      if (const auto query = shared->queries.pop(1h)) (*query)(*shared);
    }
    shared->finished.push(true);
  }).detach();
}

QueryThread::~QueryThread() {
  shared_->wanted = false;
  run([](Line&) {});
  shared_->finished.pop(1s);
}

void QueryThread::run(HostQuery query) { shared_->queries.push(std::move(query)); }

pollfd QueryThread::interest() const { return {shared_->bell.get(), POLLIN, 0}; }

void QueryThread::run_posted() {
  eventfd_t rings = 0;
  ::eventfd_read(shared_->bell.get(), &rings);
  while (const auto task = shared_->posted.pop()) (*task)();
}

}  // namespace lockstep
