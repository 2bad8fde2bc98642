#include "tests/ui/real_job.h"

#include <algorithm>
#include <csignal>

#include "engine/os/files.h"

namespace lockstep::test {

std::vector<int> processes_mentioning(const std::string& text) {
  std::vector<int> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const int id = QString::fromStdString(entry.path().filename()).toInt();
    try {
      const std::string said = id > 0 ? read_file(entry.path() / "cmdline") + read_file(entry.path() / "environ") : "";
      if (said.find(text) != std::string::npos) found.push_back(id);
    } catch (const Error&) {
      continue;  // It has just ended, or is another user's.
    }
  }
  return found;
}

LocalConsole::~LocalConsole() {
  session().job.stop();
  eventually([&] { return !job().active(); });
}

void LocalConsole::launch() {
  press(QKeySequence("Ctrl+R"));
  eventually([&] { return job().phase != JobPhase::Launching; });
  if (job().phase != JobPhase::Ready) throw std::runtime_error(text("launch failure").toStdString());
  QCoreApplication::processEvents();
}

ClusterConsole::ClusterConsole(std::map<std::string, std::string> environment)
    : SshCluster({.environment = std::move(environment)}),
      Driver([](ui::Services&) {}, {{.device = DeviceKind::Cpu, .ssh_config = config_file()}}) {}

void ClusterConsole::write_hostfile_in_window(const std::filesystem::path& path) const {
  press(QKeySequence("Ctrl+1"));
  type("Hostfile text", "node-a slots=2\nnode-b slots=2\n");
  press(QKeySequence::Save);
  pick_file(path);
  eventually([&] { return !session().hostfile.modified(); });
}

void ClusterConsole::signal_rank(int rank, int signal) {
  const int id = job().ranks.at(rank).status.value().process_id;
  if (id <= 1 || ::kill(id, signal) != 0) throw std::runtime_error("Cannot signal the rank");
}

std::vector<int> ClusterConsole::remote_processes() const {
  std::vector<int> found;
  for (const SshHost& host : hosts()) std::ranges::copy(processes_mentioning(host.home), std::back_inserter(found));
  return found;
}

}  // namespace lockstep::test
