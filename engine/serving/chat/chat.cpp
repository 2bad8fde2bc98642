#include "engine/serving/chat/chat.h"

namespace lockstep {

Chat::Chat(std::vector<ChatMessage> messages)
    : messages_(std::move(messages)), pinned_(!messages_.empty() && messages_.front().role == "system" ? 1 : 0) {}

void Chat::ask(std::string text) {
  messages_.push_back({"user", std::move(text)});
  hidden_before_turn_ = hidden_;
}

std::vector<ChatMessage> Chat::prompt() const {
  std::vector<ChatMessage> shown;
  for (size_t i = 0; i < messages_.size(); ++i) {
    if (i < pinned_ || i >= pinned_ + hidden_) shown.push_back(messages_[i]);
  }
  return shown;
}

bool Chat::shorten() {
  const size_t question = messages_.size() - 1;
  size_t first = pinned_ + hidden_;
  if (first == question) return false;
  first += (question - first + 1) / 2;
  while (messages_[first].role != "user") ++first;  // Templates want a turn to start with the user.
  hidden_ = first - pinned_;
  return true;
}

void Chat::record_reply(std::string text) { messages_.push_back({"assistant", std::move(text)}); }

void Chat::withdraw() {
  messages_.pop_back();
  hidden_ = hidden_before_turn_;
}

void Chat::clear() {
  messages_.resize(pinned_);
  hidden_ = 0;
}

}  // namespace lockstep
