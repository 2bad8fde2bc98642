#include "engine/serving/http/lazy_text.h"

#include <utility>

namespace lockstep {

void LazyText::add(std::string text) {
  add_list(1, [text = std::move(text)](size_t /*index*/) mutable { return std::move(text); });
}

void LazyText::add_list(size_t count, std::function<std::string(size_t)> item) {
  if (count > 0) lists_.push_back({count, std::move(item)});
}

void LazyText::fill(std::string& piece, size_t bytes) {
  while (!lists_.empty() && piece.size() < bytes) {
    List& list = lists_.front();
    if (list.taken > 0) piece += ',';
    piece += list.item(list.taken++);
    if (list.taken == list.count) lists_.pop_front();
  }
}

}  // namespace lockstep
