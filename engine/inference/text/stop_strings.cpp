#include "engine/inference/text/stop_strings.h"

#include <algorithm>
#include <utility>

#include "engine/base/unicode/utf8.h"

namespace lockstep {

uint32_t StopStrings::Pattern::after(uint32_t length, char byte) const {
  while (length > 0 && (length == wanted.size() || wanted[length] != byte)) length = fallback[length];
  return wanted[length] == byte ? length + 1 : 0;
}

size_t StopStrings::Match::text_bytes(size_t position) {
  size_t hidden = 0;
  auto special = specials.end();
  for (; special != specials.begin(); --special) {
    const size_t later = position - special[-1].position + hidden;
    if (later >= length) break;
    hidden += std::min(special[-1].bytes, length - later);
  }
  specials.erase(specials.begin(), special);
  return length - hidden;
}

StopStrings::StopStrings(std::span<const std::string> strings) {
  std::vector<Pattern> patterns;
  for (const std::string& wanted : strings) {
    if (wanted.empty() || utf8::find_invalid(wanted)) continue;
    Pattern& pattern = patterns.emplace_back(Pattern{wanted, std::vector<uint32_t>(wanted.size() + 1)});
    for (size_t length = 1; length < wanted.size(); ++length) {
      pattern.fallback[length + 1] = pattern.after(pattern.fallback[length], wanted[length]);
    }
  }
  patterns_ = std::make_shared<const std::vector<Pattern>>(std::move(patterns));
}

std::string StopStrings::push(std::string_view text, bool may_stop) {
  if (found()) return {};
  matches_.resize(patterns_->size());
  for (const char byte : text) {
    held_ += byte;
    ++position_;
    Completion complete;
    for (size_t index = 0; index < matches_.size(); ++index) {
      const Pattern& pattern = (*patterns_)[index];
      Match& match = matches_[index];
      match.length = pattern.after(match.length, byte);
      if (match.length == pattern.wanted.size()) complete.consider(pattern, match.text_bytes(position_));
    }
    if (complete.pattern != nullptr && may_stop) return stop(complete);
  }
  return release();
}

std::string StopStrings::push_special(std::string_view token, bool may_stop) {
  if (found()) return {};
  matches_.resize(patterns_->size());
  Completion complete;
  for (size_t index = 0; index < matches_.size(); ++index) {
    const Pattern& pattern = (*patterns_)[index];
    if (pattern.wanted.find(token) == std::string::npos) continue;
    Match& match = matches_[index];
    for (const char byte : token) match.length = pattern.after(match.length, byte);
    match.specials.push_back({position_, token.size()});
    if (match.length == pattern.wanted.size()) complete.consider(pattern, match.text_bytes(position_));
  }
  return complete.pattern != nullptr && may_stop ? stop(complete) : release();
}

std::string StopStrings::stop(Completion completion) {
  found_ = completion.pattern;
  held_.resize(held_.size() - completion.text_bytes);
  return take_held();
}

std::string StopStrings::release() {
  size_t undecided = 0;
  for (Match& match : matches_) undecided = std::max(undecided, match.text_bytes(position_));
  std::string certain = held_.substr(0, held_.size() - undecided);
  held_.erase(0, certain.size());
  return certain;
}

std::string StopStrings::take_held() {
  matches_.clear();
  return std::exchange(held_, {});
}

}  // namespace lockstep
