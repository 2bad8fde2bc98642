#include "engine/cluster/hostfile/hostfile_line.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <span>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/base/units.h"
#include "engine/cluster/hostfile/forwarded_settings.h"
#include "engine/cluster/hostfile/host_names.h"
#include "engine/cluster/hostfile/hostfile_text.h"

namespace lockstep {
namespace {

// A line can stand for thousands of hosts, and each gets a copy of what it says.
constexpr size_t kMaxLineBytes = size_t{64} << 10;
constexpr size_t kMaxSettingsBytes = size_t{8} << 10;
constexpr size_t kMaxSettings = 64;
constexpr size_t kMaxWrapperWords = 128;
constexpr int kMaxWrapperPlaceholders = 16;

enum class Key : uint8_t { Slots, MaxSlots, Port, User, Model, Interface, Environment, Wrapper, Ssh };
struct Settings {
  std::map<Key, std::string> single;
  std::vector<Setting> environment;

  std::optional<std::string> of(Key key) const {
    return single.contains(key) ? std::optional(single.at(key)) : std::nullopt;
  }
};

std::optional<Key> find_setting(std::string_view key) {
  constexpr auto kKeys = std::to_array<std::pair<std::string_view, Key>>({{"slots", Key::Slots},
                                                                          {"cpu", Key::Slots},
                                                                          {"count", Key::Slots},
                                                                          {"max_slots", Key::MaxSlots},
                                                                          {"max-slots", Key::MaxSlots},
                                                                          {"port", Key::Port},
                                                                          {"user", Key::User},
                                                                          {"username", Key::User},
                                                                          {"model", Key::Model},
                                                                          {"interface", Key::Interface},
                                                                          {"env", Key::Environment},
                                                                          {"wrapper", Key::Wrapper},
                                                                          {"ssh", Key::Ssh}});
  const std::string lower = ascii_lowercase(key);
  for (const auto& [name, setting] : kKeys) {
    if (name == lower) return setting;
  }
  return std::nullopt;
}

struct Word {
  std::string text;
  bool after_comma = false;
};

// Spaces and commas separate words, except inside brackets and around '='.
std::vector<Word> split_words(std::string_view line) {
  std::vector<Word> words;
  bool separated = true;
  bool comma = false;
  bool bracketed = false;
  bool complete = false;  // The last word is a setting with text, which may end in '='.
  for (size_t at = 0; at < line.size(); ++at) {
    const char c = line[at];
    if (const size_t length = separated && !bracketed ? text_setting_length(line.substr(at)) : 0) {
      words.push_back({std::string(line.substr(at, length)), std::exchange(comma, false)});
      at += length - 1;
      complete = true;
      continue;
    }
    if (line.substr(at).starts_with("/*")) throw bad_input("This comment never ends. Close it with */.");
    if (!bracketed && (c == ' ' || c == ',')) {
      separated = true;
      comma = comma || c == ',';
      continue;
    }
    const bool joined = !words.empty() && !comma && !complete && (c == '=' || words.back().text.ends_with('='));
    if (separated && !joined) words.push_back({"", comma});
    words.back().text += c;
    separated = comma = complete = false;
    if (c == '[' || c == ']') bracketed = c == '[';
  }
  return words;
}

bool is_setting(const Word& word) { return word.text.find('=') != std::string::npos; }

void add_setting(Settings& settings, std::string_view word) {
  const size_t equals = word.find('=');
  if (equals == std::string_view::npos) {
    if (parse_digits(word)) throw bad_input("'{}' belongs to no setting. Give slots as one count, like slots=2.", word);
    throw bad_input(
        "'{}' follows the settings. Give each host its own line, put a value with spaces in quotes, "
        "and start a comment with #.",
        word);
  }
  const std::string_view key = trim_blanks(word.substr(0, equals));
  const std::optional<Key> setting = find_setting(key);
  if (!setting) {
    const std::string lower = ascii_lowercase(key);
    if (lower.starts_with("sl") || lower.find("gpu") != std::string::npos) {
      throw bad_input("There is no setting '{}'. Write slots{}.", key, word.substr(equals));
    }
    throw bad_input(
        "There is no setting '{}'. The settings are slots=, max_slots=, port=, user=, model=, interface=, "
        "env=, wrapper= and ssh=.",
        key);
  }
  const std::vector<std::string> unquoted = split_quoted(word.substr(equals + 1));
  const std::string value = unquoted.empty() ? "" : unquoted.front();
  if (setting == Key::Environment) {
    settings.environment.push_back(parse_setting(value));
  } else if (!settings.single.emplace(*setting, value).second) {
    throw bad_input("'{}' repeats a setting of this line. Keep one.", word);
  }
}

Settings read_settings(std::span<const Word> words) {
  Settings settings;
  size_t count = 0;
  size_t bytes = 0;
  for (const Word& word : words) {
    add_setting(settings, word.text);
    if (++count > kMaxSettings || (bytes += word.text.size()) > kMaxSettingsBytes) {
      throw bad_input("A line has at most {} settings, of {} in all. Move variables to .deepspeed_env.", kMaxSettings,
                      format_bytes(kMaxSettingsBytes));
    }
  }
  return settings;
}

int parse_slots(std::string_view text) {
  const std::optional<int> count = parse_digits(text);
  if (count == 0) throw bad_input("A host needs at least one slot. To leave it out, start the line with #.");
  if (!count || *count > kMaxSlots) {
    throw bad_input("'{}' is not a number of slots. Write a whole number from 1 to {}, like slots=2.", text, kMaxSlots);
  }
  return *count;
}

void take_wrapper(const Settings& settings, Host& host) {
  if (const auto wrapper = settings.of(Key::Wrapper)) {
    host.wrapper = split_quoted(*wrapper);
    if (host.wrapper.empty()) throw bad_input(R"(The wrapper is empty. Write one like wrapper="docker exec -i box".)");
    if (host.wrapper.size() > kMaxWrapperWords || std::ranges::count(*wrapper, '%') > kMaxWrapperPlaceholders) {
      throw bad_input("A wrapper has at most {} words and {} of %h. Put a longer one into a script.", kMaxWrapperWords,
                      kMaxWrapperPlaceholders);
    }
  }
  const std::string ssh = ascii_lowercase(settings.of(Key::Ssh).value_or("yes"));
  host.ssh = ssh == "yes" || ssh == "true";
  if (!host.ssh && ssh != "no" && ssh != "false") throw bad_input("'ssh={}' is neither ssh=yes nor ssh=no.", ssh);
  if (!host.ssh && host.wrapper.empty()) {
    throw bad_input(R"(ssh=no needs another way to the host. Add one like wrapper="kubectl exec -i %h --".)");
  }
}

// What the settings say of every host on the line.
Host host_from(const Settings& settings) {
  Host host{.user = settings.of(Key::User),
            .model = settings.of(Key::Model),
            .interface = settings.of(Key::Interface),
            .environment = settings.environment};
  if (const auto slots = settings.of(Key::Slots)) host.slots = first_slots(parse_slots(*slots));
  if (const auto max_slots = settings.of(Key::MaxSlots)) {
    const int most = parse_slots(*max_slots);
    if (!host.slots) host.slots = first_slots(most);
    if (std::ssize(*host.slots) > most) {
      throw bad_input("slots={} is more than max_slots={}. Lower the one or remove the other.", host.slots->size(),
                      most);
    }
  }
  if (const auto port = settings.of(Key::Port)) {
    host.port = parse_digits(*port);
    if (!host.port || *host.port < 1 || *host.port > 65535) {
      throw bad_input("'{}' is not a port. Write a number from 1 to 65535, like port=2222.", *port);
    }
  }
  if (host.model == "") throw bad_input("The model's path is empty. Write one like model=/data/llama.");
  if (host.interface == "") throw bad_input("The interface's name is empty. Write one like interface=eth0.");
  take_wrapper(settings, host);
  return host;
}

// Removes MPICH's ":N" from the end of a name, and sets that many slots.
void take_slot_count(std::string_view& name, Host& host) {
  const size_t colon = name.rfind(':');
  if (colon == std::string_view::npos || is_ipv6_address(name) || name.ends_with(']')) return;
  const std::string_view number = name.substr(colon + 1);
  const std::optional<int> count = parse_digits(number);
  if (!count) throw bad_input("'{}' is not a host. Write a line like 'node-a slots=2' or 'node-a:2'.", name);
  name = name.substr(0, colon);
  if (host.slots || *count == 22 || *count > kMaxSlots) {
    throw bad_input("A number after ':' counts slots. For an SSH port, write '{} port={}'.", name, number);
  }
  host.slots = first_slots(parse_slots(number));
}

// Reads "[^][user@]pattern[:slots]".
void add_entries(std::vector<HostEntry>& entries, std::string_view word, Host host) {
  const bool excluded = word.starts_with('^');
  if (excluded) word.remove_prefix(1);
  if (const size_t at = word.rfind('@'); at != std::string_view::npos) {
    if (host.user) throw bad_input("The user is given twice, before '@' and in user=. Keep one.");
    host.user = word.substr(0, at);
    word.remove_prefix(at + 1);
  }
  if (host.user) check_user_name(*host.user);
  take_slot_count(word, host);
  if (word.starts_with('[') && word.ends_with(']') && is_ipv6_address(word.substr(1, word.size() - 2))) {
    word = word.substr(1, word.size() - 2);
  }
  for (std::string& name : expand_host_ranges(word)) {
    check_host_name(name);
    host.name = std::move(name);
    entries.push_back({host, excluded});
    for (std::string& part : entries.back().host.wrapper) part = replace_all(part, "%h", host.name);
  }
  if (entries.size() > kMaxHosts) throw bad_input("This line has more than {} hosts. Narrow its ranges.", kMaxHosts);
}

// Slurm separates names by spaces, so a slip in a setting must not pass for another host.
void check_further_name(const Word& word, std::string_view first_name, bool line_has_settings) {
  const std::string lower = ascii_lowercase(word.text);
  if (parse_digits(lower)) {
    throw bad_input("'{0}' is not a host. If it counts slots, write '{1} slots={0}'.", word.text, first_name);
  }
  if (lower.starts_with("slot") || (lower != "cpu" && find_setting(lower.substr(0, lower.find(':'))))) {
    throw bad_input("'{}' lacks its '='. Write a line like '{} slots=2 port=22'.", word.text, first_name);
  }
  if (line_has_settings && !word.after_comma) {
    throw bad_input("'{}' is a second name. Give each host its own line; a name has no spaces.", word.text);
  }
}

}  // namespace

std::vector<int> first_slots(int count) {
  std::vector<int> slots(count);
  std::iota(slots.begin(), slots.end(), 0);
  return slots;
}

std::vector<HostEntry> parse_hostfile_line(std::string_view line) {
  if (line.size() > kMaxLineBytes) {
    throw bad_input("This line is longer than the limit of {}. Write one host a line.", format_bytes(kMaxLineBytes));
  }
  const std::vector<Word> words = split_words(line);
  if (words.empty()) return {};
  const auto first_setting = std::ranges::find_if(words, is_setting);
  if (first_setting == words.begin()) {
    throw bad_input("'{}' has no host name before it. Write a line like 'node-a slots=2'.", words.front().text);
  }
  for (auto word = words.begin() + 1; word != first_setting; ++word) {
    check_further_name(*word, words.front().text, first_setting != words.end());
  }
  const Host shared = host_from(read_settings({first_setting, words.end()}));

  std::vector<HostEntry> entries;
  for (auto word = words.begin(); word != first_setting; ++word) add_entries(entries, word->text, shared);
  return entries;
}

}  // namespace lockstep
