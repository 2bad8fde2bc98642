#include "engine/cluster/hostfile/hostfile.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/base/units.h"
#include "engine/cluster/hostfile/host_names.h"
#include "engine/cluster/hostfile/hostfile_line.h"
#include "engine/cluster/hostfile/hostfile_text.h"
#include "engine/os/files.h"

namespace lockstep {
namespace {

constexpr size_t kMaxHostfileBytes = size_t{4} << 20;
constexpr size_t kMaxListedProblems = 10;
constexpr size_t kMaxProblems = 100;

// With those that repeat a host or leave one out: a batch system lists the most hosts once for each of 32 slots.
constexpr size_t kMaxNames = size_t{32} * kMaxHosts;

bool has_own_settings(const Host& host) {
  return host.model || host.interface || !host.environment.empty() || !host.wrapper.empty();
}

// Collects the entries of successive lines.
class HostList {
 public:
  void add(HostEntry entry) {
    const std::string name = ascii_lowercase(entry.host.name);
    if (entry.excluded) {
      excluded_.insert(name);
      return;
    }
    const std::pair key(name, entry.host.port.value_or(0));
    if (const auto known = seen_.find(key); known != seen_.end()) return repeat(known->second, entry.host);
    if (hosts_.size() == kMaxHosts) throw bad_input("There are more than {} hosts. List fewer.", kMaxHosts);
    seen_.emplace(key, Seen{hosts_.size(), !entry.host.slots});
    hosts_.push_back(std::move(entry.host));
  }

  std::vector<Host> take() {
    std::erase_if(hosts_, [&](const Host& host) { return excluded_.contains(ascii_lowercase(host.name)); });
    return std::move(hosts_);
  }

 private:
  struct Seen {
    size_t index;
    bool bare;
  };

  // Batch systems and Open MPI list a bare name once for each slot.
  void repeat(const Seen& seen, const Host& again) {
    Host& first = hosts_[seen.index];
    const int slots = first.slots ? static_cast<int>(first.slots->size()) : 1;
    if (!seen.bare || again.slots || again.user != first.user || has_own_settings(again) || slots == kMaxSlots) {
      throw bad_input("{} is already on line {}. List each host once, with all its slots.", again.name, first.line);
    }
    first.slots = first_slots(slots + 1);
  }

  std::vector<Host> hosts_;
  std::map<std::pair<std::string, int>, Seen> seen_;  // By name and port.
  std::set<std::string> excluded_;
};

}  // namespace

Hostfile parse_hostfile(std::string_view text) {
  if (text.size() > kMaxHostfileBytes) {
    return {.problems = {{0, fmt::format("It is longer than the limit of {}.", format_bytes(kMaxHostfileBytes))}}};
  }
  if (std::optional<HostfileProblem> problem = encoding_problem_of(text)) return {.problems = {std::move(*problem)}};
  Hostfile file;
  HostList list;
  int number = 0;
  size_t names = 0;
  const std::string plain = significant_text(text);
  for (const std::string_view line : split_at(plain, '\n')) {
    ++number;
    try {
      std::vector<HostEntry> entries = parse_hostfile_line(trim_blanks(line));
      if ((names += entries.size()) > kMaxNames) {
        throw bad_input("There are more than {} names. List each host once, with slots=.", kMaxNames);
      }
      for (HostEntry& entry : entries) {
        entry.host.line = number;
        list.add(std::move(entry));
      }
    } catch (const Error& error) {
      file.problems.push_back({number, error.what()});
      if (names > kMaxNames || file.problems.size() == kMaxProblems) break;
    }
  }
  file.hosts = list.take();
  if (file.hosts.empty() && file.problems.empty()) {
    file.problems.push_back({0, "There are no hosts. Add a line like 'node-a slots=2'."});
  }
  return file;
}

std::string read_hostfile_text(const std::filesystem::path& path) {
  const std::string bytes = read_file(path, kMaxHostfileBytes);
  return decode_text(bytes, std::filesystem::absolute(path).native());
}

std::vector<Host> load_hostfile(const std::filesystem::path& path) {
  Hostfile file = parse_hostfile(read_hostfile_text(path));
  if (file.problems.empty()) return std::move(file.hosts);

  const size_t listed = std::min(file.problems.size(), kMaxListedProblems);
  std::string message;
  for (size_t index = 0; index < listed; ++index) {
    const HostfileProblem& problem = file.problems[index];
    message += fmt::format("{}{}{}: {}", index > 0 ? "\n" : "", std::filesystem::absolute(path).string(),
                           problem.line > 0 ? fmt::format(", line {}", problem.line) : "", problem.message);
  }
  if (listed < file.problems.size())
    message += fmt::format("\n…and {}{} more.", file.problems.size() == kMaxProblems ? "at least " : "",
                           file.problems.size() - listed);
  throw Error(ErrorKind::BadInput, message);
}

}  // namespace lockstep
