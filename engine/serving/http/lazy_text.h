#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <string>

namespace lockstep {

/// Text that is formatted only as it is taken, so that a long reply never exists as a whole.
class LazyText {
 public:
  void add(std::string text);

  /// Adds `item(0)` to `item(count - 1)`, with commas between. Each is called once, in that order.
  void add_list(size_t count, std::function<std::string(size_t)> item);

  /// Appends items to `piece` until it has `bytes` or more, or none is left.
  void fill(std::string& piece, size_t bytes);

  bool empty() const { return lists_.empty(); }

 private:
  struct List {
    size_t count = 0;
    std::function<std::string(size_t)> item;
    size_t taken = 0;
  };

  std::deque<List> lists_;
};

}  // namespace lockstep
