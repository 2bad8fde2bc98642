#include "engine/job/request_window.h"

#include <algorithm>
#include <utility>

#include "engine/api/request_memory.h"

namespace lockstep {
namespace {

constexpr int64_t kSmallRequestBytes = int64_t{128} << 10;
constexpr int64_t kWaitingSequenceBytes = 1024;

}  // namespace

RequestWindow::Size RequestWindow::size_of(const Request& request, int context) {
  auto settings = static_cast<int64_t>(option_bytes(request.options));
  for (const BegunSequence& begun : request.begun) settings += std::ssize(begun.answer) * int64_t{sizeof(AnswerToken)};
  const auto prompt = static_cast<int64_t>(prompt_bytes(request.prompt));
  // A byte of text makes at most a token, which is kept in the prompt and among those to penalise. A byte of a stop
  // string is kept with an entry of its table.
  return {prompt + settings,
          8 * std::min<int64_t>(prompt, context) + 5 * settings + kWaitingSequenceBytes * request.options.sequences};
}

bool RequestWindow::fits(Size size, const JobPlan& plan, int64_t extra_bytes) const {
  const auto within = [&](int64_t used, int64_t more, int64_t limit) {
    return used == 0 || used + more <= limit + extra_bytes;
  };
  return within(total_.unaccepted_bytes, size.unaccepted_bytes, kUnacceptedBytes) &&
         within(total_.open_bytes, size.open_bytes, request_window_bytes(plan));
}

void RequestWindow::add(Request request) {
  arrived_.push_back(request.id);
  held_[arrived_.back()] = std::move(request);
}

void RequestWindow::send(RequestId request, Size size, std::vector<Request>& going) {
  const CallerId caller = caller_of(going.emplace_back(std::move(held_.extract(request).mapped())));
  sent_[request] = {caller, size};
  ++sent_by_caller_[caller];
  total_.unaccepted_bytes += size.unaccepted_bytes;
  total_.open_bytes += size.open_bytes;
}

std::vector<Request> RequestWindow::take(const JobPlan& plan) {
  std::vector<Request> going;
  for (const RequestId id : std::exchange(arrived_, {})) {
    const auto held = held_.find(id);
    if (held == held_.end() || order_.contains(id)) continue;
    const Request& request = held->second;
    const CallerId caller = caller_of(request);
    const Size size = size_of(request, plan.context);
    const bool is_newcomer = !sent_by_caller_.contains(caller) && !order_.has_caller(caller) &&
                             size.unaccepted_bytes + size.open_bytes <= kSmallRequestBytes;
    // An audit's requests must all start together.
    if (request.tracing || (order_.empty() && fits(size, plan, 0)) ||
        (is_newcomer && fits(size, plan, kNewcomerBytes))) {
      send(id, size, going);
    } else {
      order_.push(id, caller, size.unaccepted_bytes + size.open_bytes);
    }
  }
  while (!order_.empty()) {
    const Size size = size_of(held_.at(order_.front()), plan.context);
    if (!fits(size, plan, 0)) break;
    send(order_.pop(), size, going);
  }
  return going;
}

void RequestWindow::note_accepted(RequestId request) {
  const auto sent = sent_.find(request);
  if (sent != sent_.end()) total_.unaccepted_bytes -= std::exchange(sent->second.size.unaccepted_bytes, 0);
}

void RequestWindow::remove(RequestId request) {
  note_accepted(request);
  if (const auto sent = sent_.extract(request)) {
    total_.open_bytes -= sent.mapped().size.open_bytes;
    if (--sent_by_caller_[sent.mapped().caller] == 0) sent_by_caller_.erase(sent.mapped().caller);
  }
  order_.erase(request);
  held_.erase(request);
}

}  // namespace lockstep
