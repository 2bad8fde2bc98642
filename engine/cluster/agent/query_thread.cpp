#include "engine/cluster/agent/query_thread.h"

#include <atomic>
#include <thread>

#include "engine/base/queue.h"
#include "engine/os/waiting.h"

namespace lockstep {

using namespace std::chrono_literals;

struct QueryThread::Shared : Line {
  WakeFd bell;
  Queue<HostQuery> queries;
  Queue<Task> posted;
  Queue<bool> finished;
  std::atomic<bool> wanted = true;

  bool post(Task task) override {
    if (!wanted) return false;
    posted.push(std::move(task));
    bell.ring();
    return true;
  }
};

QueryThread::QueryThread() : shared_(std::make_shared<Shared>()) {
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

pollfd QueryThread::interest() const { return {shared_->bell.descriptor(), POLLIN, 0}; }

void QueryThread::run_posted() {
  shared_->bell.silence();
  while (const auto task = shared_->posted.pop()) (*task)();
}

}  // namespace lockstep
