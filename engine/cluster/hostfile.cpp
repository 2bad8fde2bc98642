#include "engine/cluster/hostfile.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/files.h"
#include "engine/cluster/host_names.h"
#include "engine/cluster/hostfile_line.h"
#include "engine/cluster/hostfile_text.h"
#include "engine/cluster/words.h"

namespace lockstep {
namespace {

constexpr size_t kMaxFileBytes = size_t{4} << 20;
constexpr size_t kMaxListedProblems = 10;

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
    if (hosts_.size() == kMaxHosts) throw bad_input("There are more than {} hosts. List fewer.", kMaxHosts);
    const auto [known, is_new] =
        seen_.try_emplace({name, entry.host.port.value_or(0)}, Seen{hosts_.size(), !entry.host.slots});
    if (is_new) {
      hosts_.push_back(std::move(entry.host));
    } else {
      repeat(known->second, entry.host);
    }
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
  Hostfile file;
  HostList list;
  int number = 0;
  for (const std::string& line : significant_lines(text)) {
    ++number;
    try {
      for (HostEntry& entry : parse_hostfile_line(line)) {
        entry.host.line = number;
        list.add(std::move(entry));
      }
    } catch (const Error& error) {
      file.problems.push_back({number, error.what()});
    }
  }
  file.hosts = list.take();
  if (file.hosts.empty() && file.problems.empty()) {
    file.problems.push_back({0, "There are no hosts. Add a line like 'node-a slots=2'."});
  }
  return file;
}

std::string read_hostfile_text(const std::filesystem::path& path) {
  return decode_text(read_file(path, kMaxFileBytes));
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
  if (listed < file.problems.size()) message += fmt::format("\n…and {} more.", file.problems.size() - listed);
  throw Error(ErrorKind::BadInput, message);
}

}  // namespace lockstep
