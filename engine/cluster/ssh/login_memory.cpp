#include "engine/cluster/ssh/login_memory.h"

#include <cstring>

namespace lockstep {

LoginMemory::~LoginMemory() {
  for (auto& [subject, answer] : answers_) ::explicit_bzero(answer.data(), answer.size());
}

std::optional<std::string> LoginMemory::recall(const std::string& subject) const {
  const std::lock_guard lock(mutex_);
  return answers_.contains(subject) ? std::optional(answers_.at(subject)) : std::nullopt;
}

void LoginMemory::remember(const std::string& subject, const std::string& answer) {
  const std::lock_guard lock(mutex_);
  answers_[subject] = answer;
}

void LoginMemory::forget(const std::string& subject) {
  const std::lock_guard lock(mutex_);
  answers_.erase(subject);
}

LoginMemory::Turn::Turn(LoginMemory& memory, std::string subject, const std::stop_token& stop)
    : memory_(memory), subject_(std::move(subject)) {
  std::unique_lock lock(memory_.mutex_);
  taken_ = memory_.turn_ended_.wait(lock, stop, [this] { return !memory_.being_asked_.contains(subject_); });
  if (taken_) memory_.being_asked_.insert(subject_);
}

LoginMemory::Turn::~Turn() {
  const std::lock_guard lock(memory_.mutex_);
  if (taken_) memory_.being_asked_.erase(subject_);
  memory_.turn_ended_.notify_all();
}

}  // namespace lockstep
