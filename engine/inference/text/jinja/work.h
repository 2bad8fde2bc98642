#pragma once

#include <cstdint>
#include <utility>

#include "engine/base/error.h"

/// Work is counted in the weight of the values that are touched, so one limit bounds time and memory alike. Whatever
/// builds a string or compares values pays as it goes, so no filter can hide its work behind a small result.
namespace lockstep::jinja {

/// While it lives, its thread may do no more than `work`, nor more than an enclosing limit allows.
class WorkLimit {
 public:
  explicit WorkLimit(int64_t work) : outer_(std::exchange(innermost(), this)), left_(work) {}
  ~WorkLimit() { innermost() = outer_; }
  WorkLimit(const WorkLimit&) = delete;
  WorkLimit& operator=(const WorkLimit&) = delete;

  /// Throws beyond the thread's limit, if it has one.
  static void charge(int64_t work) {
    for (WorkLimit* limit = innermost(); limit != nullptr; limit = limit->outer_) {
      if ((limit->left_ -= work) < 0) throw bad_input("it takes more work than the limit allows");
    }
  }

 private:
  static WorkLimit*& innermost() {
    thread_local WorkLimit* limit = nullptr;
    return limit;
  }

  WorkLimit* outer_;
  int64_t left_;
};

}  // namespace lockstep::jinja
