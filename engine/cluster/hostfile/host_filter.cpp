#include <algorithm>
#include <map>
#include <set>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/base/units.h"
#include "engine/cluster/hostfile/host_names.h"
#include "engine/cluster/hostfile/hostfile.h"
#include "engine/cluster/hostfile/hostfile_line.h"

namespace lockstep {
namespace {

constexpr size_t kMaxFilterBytes = size_t{1} << 20;

// What a filter names of one host.
struct Selection {
  bool whole = false;
  std::set<int> slots;
};

struct Term {
  std::string_view name;
  std::optional<std::string_view> slots;
};

// Reads "NAME[:SLOTS]". An IPv6 address needs brackets if slots follow.
Term split_term(std::string_view text) {
  Term term{text};
  const size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && !is_ipv6_address(text) && !text.ends_with(']')) {
    term = {trim_blanks(text.substr(0, colon)), text.substr(colon + 1)};
  }
  if (term.name.starts_with('[') && term.name.ends_with(']')) term.name = term.name.substr(1, term.name.size() - 2);
  return term;
}

void select_slots(Selection& selection, std::string_view option, const Term& term) {
  selection.whole = selection.whole || !term.slots;
  if (!term.slots) return;
  for (const std::string_view text : split_at(*term.slots, ',')) {
    const std::optional<int> slot = parse_digits(trim_blanks(text));
    if (!slot || *slot >= kMaxSlots) {
      throw bad_input("{}: '{}' is not a slot. List slots one by one, like {}:0,2.", option, text, term.name);
    }
    selection.slots.insert(*slot);
  }
}

// One selection for each host.
std::vector<Selection> parse_selections(const std::vector<Host>& hosts, std::string_view option,
                                        std::string_view text) {
  if (text.size() > kMaxFilterBytes) {
    throw bad_input("{} is longer than the limit of {}. Edit the hostfile instead.", option,
                    format_bytes(kMaxFilterBytes));
  }
  std::map<std::string, Selection> by_name;
  for (const Host& host : hosts) by_name[ascii_lowercase(host.name)];
  for (const std::string_view part : split_at(text, '@')) {
    const Term term = split_term(trim_blanks(part));
    const auto named = by_name.find(ascii_lowercase(term.name));
    if (named == by_name.end()) {
      throw bad_input("{}: the hostfile has no host '{}'. Join its names with '@', like node-a@node-b:0,2.", option,
                      term.name);
    }
    select_slots(named->second, option, term);
  }
  std::vector<Selection> selections;
  for (const Host& host : hosts) {
    for (const int slot : selections.emplace_back(by_name.at(ascii_lowercase(host.name))).slots) {
      if (host.slots && !std::ranges::binary_search(*host.slots, slot)) {
        throw bad_input("{}: {} has no slot {}. It has {}.", option, host.name, slot, format_ranges(*host.slots));
      }
    }
  }
  return selections;
}

std::vector<Host> included(const std::vector<Host>& hosts, std::string_view text) {
  const std::vector<Selection> selections = parse_selections(hosts, "--include", text);
  std::vector<Host> kept;
  for (size_t index = 0; index < hosts.size(); ++index) {
    const auto& [whole, slots] = selections[index];
    if (!whole && slots.empty()) continue;
    kept.push_back(hosts[index]);
    if (!whole) kept.back().slots.emplace(slots.begin(), slots.end());
  }
  return kept;
}

std::vector<Host> not_excluded(const std::vector<Host>& hosts, std::string_view text) {
  const std::vector<Selection> selections = parse_selections(hosts, "--exclude", text);
  std::vector<Host> kept;
  for (size_t index = 0; index < hosts.size(); ++index) {
    const Selection& selection = selections[index];
    if (selection.whole) continue;
    Host host = hosts[index];
    if (host.slots) {
      std::erase_if(*host.slots, [&](int slot) { return selection.slots.contains(slot); });
      if (host.slots->empty()) continue;
    } else if (!selection.slots.empty()) {
      throw bad_input("--exclude: the hostfile does not say how many slots {} has. Add slots= on line {}.", host.name,
                      host.line);
    }
    kept.push_back(std::move(host));
  }
  if (kept.empty()) throw bad_input("--exclude leaves no host.");
  return kept;
}

void keep_first_hosts(std::vector<Host>& hosts, int count) {
  if (count < 1 || count > std::ssize(hosts)) {
    throw bad_input("--num-nodes must be from 1 to the hostfile's {}, not {}.", hosts.size(), count);
  }
  hosts.resize(count);
}

void keep_first_slots(std::vector<Host>& hosts, int count) {
  if (count < 1 || count > kMaxSlots) throw bad_input("--num-gpus must be from 1 to {}, not {}.", kMaxSlots, count);
  for (Host& host : hosts) {
    if (host.slots && count > std::ssize(*host.slots)) {
      throw bad_input("--num-gpus asks for {}, but {} has slots={}.", count, host.name, host.slots->size());
    }
    host.slots = first_slots(count);
  }
}

}  // namespace

std::vector<Host> apply_filter(std::vector<Host> hosts, const HostFilter& filter) {
  const std::string_view include = trim_blanks(filter.include);
  const std::string_view exclude = trim_blanks(filter.exclude);
  if (!include.empty() && !exclude.empty()) throw bad_input("Give --include or --exclude, not both.");
  if ((!include.empty() || !exclude.empty()) && (filter.num_nodes || filter.num_gpus)) {
    throw bad_input("--num-nodes and --num-gpus cannot be combined with --include or --exclude.");
  }
  if (!include.empty()) return included(hosts, include);
  if (!exclude.empty()) return not_excluded(hosts, exclude);
  if (filter.num_nodes) keep_first_hosts(hosts, *filter.num_nodes);
  if (filter.num_gpus) keep_first_slots(hosts, *filter.num_gpus);
  return hosts;
}

}  // namespace lockstep
