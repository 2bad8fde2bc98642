#pragma once

#include <map>
#include <optional>
#include <string>

#include "engine/job/events.h"

namespace lockstep::ui {

/// The passwords and passphrases that were typed in this window, so that its checks, plans and launches ask for each
/// only once. They are never stored. A one-time answer has no subject, and is not kept.
class Secrets {
 public:
  void remember(const SecretPrompt& prompt, const std::string& secret) {
    if (!prompt.subject.empty()) by_subject_[prompt.subject] = secret;
  }

  /// One that has just been refused is forgotten.
  std::optional<std::string> recall(const SecretPrompt& prompt) {
    if (prompt.retry) by_subject_.erase(prompt.subject);
    const auto found = by_subject_.find(prompt.subject);
    return found == by_subject_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  std::map<std::string, std::string> by_subject_;
};

}  // namespace lockstep::ui
