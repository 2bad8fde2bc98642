#include "engine/base/secrets.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <initializer_list>
#include <utility>

#include <unistd.h>

namespace lockstep {
namespace {

constexpr std::string_view kRedacted = "[secret]";
constexpr std::string_view kWordEnds = " \t\r\n";
constexpr std::string_view kDecimalDigits = "0123456789";
constexpr size_t kNowhere = std::string_view::npos;

/// A shorter value would match all over a log. It is still taken out where it follows its name.
constexpr size_t kShortestSecret = 4;

/// A shorter one is taken out only where it is a whole word.
constexpr size_t kShortestDistinctSecret = 8;

constexpr size_t kLongestLogin = 1024;
constexpr size_t kShortestHubToken = 32;

/// The bytes of a text from `begin` up to `end`.
struct Stretch {
  size_t begin = 0;
  size_t end = 0;

  bool empty() const { return end <= begin; }
  std::string_view of(std::string_view text) const { return text.substr(begin, end - begin); }
};

bool is_name_letter(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_' || letter == '-'; }

std::string in_capitals(std::string_view text) {
  std::string capitals(text);
  for (char& letter : capitals) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  return capitals;
}

bool ends_with_any(std::string_view name, std::initializer_list<std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) { return name.ends_with(ending); });
}

/// These are a credential's name wherever they stand.
bool is_password_name(std::string_view name) {
  return ends_with_any(name, {"PASSWORD", "PASSWD", "PASSPHRASE", "SECRET", "CREDENTIAL", "CREDENTIALS", "APIKEY"});
}

/// These are also words of ordinary sentences.
bool is_key_name(std::string_view name) {
  return ends_with_any(name, {"TOKEN", "KEY", "PASS", "AUTH", "COOKIE", "SIGNATURE", "_PWD"}) || name == "SIG";
}

size_t find_or_end(std::string_view text, std::string_view letters, size_t from) {
  return std::min(text.find_first_of(letters, from), text.size());
}

/// The "user:password" of an address that starts at `begin`, without its scheme.
Stretch login_at(std::string_view text, size_t begin) {
  std::string_view address = text.substr(begin, kLongestLogin);
  address = address.substr(0, address.find_first_of(kWordEnds));
  const std::string_view authority = address.substr(0, address.find('/'));
  size_t at_sign = authority.rfind('@');
  // What follows the colon is no port, so the slash belongs to a password.
  if (const size_t colon = authority.find(':'); at_sign == kNowhere && colon != kNowhere &&
                                                !authority.starts_with('[') &&
                                                authority.find_first_not_of(kDecimalDigits, colon + 1) != kNowhere) {
    at_sign = address.rfind('@');
  }
  return at_sign == kNowhere ? Stretch{} : Stretch{begin, begin + at_sign};
}

/// The value after a name, if that names a credential.
Stretch value_after(std::string_view text, Stretch word) {
  const std::string name = in_capitals(word.of(text));
  const bool is_header = name.ends_with("AUTHORIZATION");
  const bool is_prose = !is_header && !is_password_name(name);
  if (is_prose && !is_key_name(name) && name != "BEARER") return {};

  size_t next = word.end;
  const auto take = [&](std::string_view letters) {
    const bool found = next < text.size() && letters.find(text[next]) != kNowhere;
    next += found ? 1 : 0;
    return found;
  };
  const bool is_quoted = take("\"'");
  const bool is_spaced = take(" ");
  const bool takes_colon = !is_prose || is_quoted || name.find_first_of("_-") != kNowhere;
  if (take(takes_colon ? "=:" : "=")) {
    if (take(":")) return {};  // A scope of C++.
    take(" ");
  } else if (is_quoted || !is_spaced || !(name.starts_with("--") || name == "BEARER")) {
    return {};
  }
  if (take("\"'")) return {next, find_or_end(text, text.substr(next - 1, 1), next)};
  return {next, find_or_end(text, is_header ? "\r\n" : kWordEnds, next)};
}

std::vector<Stretch> find_credentials(std::string_view text) {
  std::vector<Stretch> found;
  for (size_t next = 0; next < text.size();) {
    Stretch word{next, next};
    while (word.end < text.size() && is_name_letter(text[word.end])) ++word.end;
    Stretch credential;
    if (text.substr(word.end).starts_with("://")) {
      credential = login_at(text, word.end + 3);
    } else if (word.of(text).starts_with("hf_") && word.of(text).size() >= kShortestHubToken) {
      credential = word;
    } else if (!word.empty()) {
      credential = value_after(text, word);
    }
    if (!credential.empty()) found.push_back(credential);
    next = std::max(credential.end, word.end + 1);
  }
  return found;
}

bool is_whole_word(std::string_view text, Stretch word) {
  return (word.begin == 0 || !is_name_letter(text[word.begin - 1])) &&
         (word.end == text.size() || !is_name_letter(text[word.end]));
}

/// As in TOKENIZERS_PARALLELISM=false, MAX_TOKENS=4096 and SSH_AUTH_SOCK=/tmp/agent.
bool is_plain_value(const std::string& value) {
  const std::string capitals = in_capitals(value);
  const bool is_count = value.size() < kShortestDistinctSecret && value.find_first_not_of(kDecimalDigits) == kNowhere;
  return capitals == "TRUE" || capitals == "FALSE" || is_count ||
         (value.starts_with('/') && ::access(value.c_str(), F_OK) == 0);
}

}  // namespace

std::vector<Setting> own_environment() {
  std::vector<Setting> settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string::npos) settings.push_back({text.substr(0, equals), text.substr(equals + 1)});
  }
  return settings;
}

bool is_secret_name(std::string_view name) {
  const std::string capitals = in_capitals(name);
  return std::ranges::any_of(std::array{"TOKEN", "KEY", "SECRET", "PASS", "CREDENTIAL", "AUTH", "COOKIE", "_PWD"},
                             [&](const char* word) { return capitals.find(word) != std::string::npos; });
}

Secrets::Secrets(std::span<const Setting> variables) {
  for (const auto& [name, value, expands] : variables) {
    if (is_secret_name(name) && !is_plain_value(value)) learn(value);
    std::vector<Stretch> credentials = find_credentials(value);
    // A proxy's address often has no scheme.
    if (const Stretch login = login_at(value, 0); login.of(value).find(':') != kNowhere && credentials.empty()) {
      credentials.push_back(login);
    }
    // A log may quote the password alone, or one item of a list.
    for (const Stretch& stretch : credentials) {
      const std::string_view credential = stretch.of(value);
      learn(credential);
      learn(credential.substr(credential.find(':') + 1));
      learn(credential.substr(0, credential.find_first_of(";,&")));
    }
  }
}

void Secrets::learn(std::string_view value) {
  if (value.size() >= kShortestSecret && std::ranges::find(values_, value) == values_.end()) {
    values_.emplace_back(value);
  }
}

std::string Secrets::redact(std::string_view text) const {
  std::vector<Stretch> hidden = find_credentials(text);
  for (const std::string& value : values_) {
    for (size_t at = text.find(value); at != kNowhere; at = text.find(value, at + value.size())) {
      const Stretch match{at, at + value.size()};
      if (value.size() >= kShortestDistinctSecret || is_whole_word(text, match)) hidden.push_back(match);
    }
  }
  std::ranges::sort(hidden, {}, &Stretch::begin);
  std::string shown;
  size_t done = 0;
  for (const Stretch& stretch : hidden) {
    if (stretch.begin >= done) shown.append(Stretch{done, stretch.begin}.of(text)).append(kRedacted);
    done = std::max(done, stretch.end);
  }
  return shown.append(text.substr(done));
}

}  // namespace lockstep
