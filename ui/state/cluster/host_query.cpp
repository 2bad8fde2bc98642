#include "ui/state/cluster/host_query.h"

#include <utility>

namespace lockstep::ui {

HostQuery::HostQuery(ControllerFactory make_controller, LoginMemory& secrets)
    : make_controller_(std::move(make_controller)), secrets_(secrets) {
  connect(&link_, &ControllerLink::received, this, &HostQuery::apply);
}

void HostQuery::start(LaunchJob order, Manner manner) {
  if (!controller_) controller_ = make_controller_(link_.open_sink());
  manner_ = manner;
  declined_ = false;
  if (!std::exchange(running_, true)) return send(std::move(order));
  stop();
  next_ = std::move(order);
  Q_EMIT questions_void();
}

void HostQuery::stop() {
  next_.reset();
  if (running_ && !std::exchange(stopping_, true)) send(StopJob{});
}

void HostQuery::apply(const Event& event) {
  const bool ended = std::holds_alternative<JobEnded>(event);
  if (ended) stopping_ = false;
  if (next_) {
    if (ended) send(*std::exchange(next_, std::nullopt));
    return;
  }
  const auto* key = std::get_if<HostKeyQuestion>(&event);
  const auto* secret = std::get_if<SecretQuestion>(&event);
  if (secret != nullptr) {
    const SecretPrompt& prompt = secret->prompt;
    if (prompt.retry) secrets_.forget(prompt.subject);
    if (auto known = secrets_.recall(prompt.subject)) return send(AnswerSecret{prompt.host, std::move(known)});
  }
  if (manner_ == Manner::Quiet && (key != nullptr || secret != nullptr)) {
    declined_ = true;
    return key != nullptr ? send(AnswerHostKey{key->key.host, false}) : send(AnswerSecret{secret->prompt.host});
  }
  if (ended) {
    running_ = false;
    Q_EMIT questions_void();
  }
  Q_EMIT received(event);
}

}  // namespace lockstep::ui
