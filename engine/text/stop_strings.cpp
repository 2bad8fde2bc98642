#include "engine/text/stop_strings.h"

#include <algorithm>
#include <utility>

#include "engine/text/utf8.h"

namespace lockstep {

size_t StopStrings::Matcher::after(size_t length, char byte) const {
  while (length > 0 && wanted[length] != byte) length = fallback[length];
  return wanted[length] == byte ? length + 1 : 0;
}

StopStrings::StopStrings(std::vector<std::string> strings) {
  for (std::string& wanted : strings) {
    if (wanted.empty() || utf8::find_invalid(wanted)) continue;
    Matcher matcher{std::move(wanted), {0, 0}};
    for (size_t length = 1; length < matcher.wanted.size(); ++length) {
      matcher.fallback.push_back(matcher.after(matcher.fallback[length], matcher.wanted[length]));
    }
    matchers_.push_back(std::move(matcher));
  }
}

std::string StopStrings::push(std::string_view text) {
  if (found_) return {};
  for (const char byte : text) {
    held_ += byte;
    size_t complete = 0;
    for (Matcher& matcher : matchers_) {
      matcher.matched = matcher.after(matcher.matched, byte);
      if (matcher.matched == matcher.wanted.size()) complete = std::max(complete, matcher.matched);
    }
    if (complete > 0) {
      found_ = true;
      held_.resize(held_.size() - complete);
      return take_held();
    }
  }
  size_t undecided = 0;
  for (const Matcher& matcher : matchers_) undecided = std::max(undecided, matcher.matched);
  std::string certain = held_.substr(0, held_.size() - undecided);
  held_.erase(0, certain.size());
  return certain;
}

std::string StopStrings::take_held() {
  for (Matcher& matcher : matchers_) matcher.matched = 0;
  return std::exchange(held_, {});
}

}  // namespace lockstep
