#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "engine/base/queue.h"

namespace lockstep {

/// What a job's thread has to do. Nothing else touches the job, so its state needs no lock.
using TaskQueue = Queue<std::function<void()>>;

/// Lets any thread queue tasks for an object that lives on the job's thread. Those that outlast it are skipped.
class TaskScope {
 public:
  explicit TaskScope(TaskQueue& tasks) : tasks_(tasks) {}
  TaskScope(const TaskScope&) = delete;
  TaskScope& operator=(const TaskScope&) = delete;

  template <typename Task>
  void post(Task task) const {
    tasks_.push([owner = std::weak_ptr(life_), task = std::move(task)]() mutable {
      if (!owner.expired()) task();
    });
  }

 private:
  TaskQueue& tasks_;
  const std::shared_ptr<char> life_ = std::make_shared<char>();
};

}  // namespace lockstep
