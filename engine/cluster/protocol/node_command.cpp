#include "engine/cluster/protocol/node_command.h"

#include <chrono>
#include <iterator>
#include <mutex>
#include <set>
#include <sstream>
#include <thread>

#include <utime.h>

#include "engine/os/files.h"

namespace lockstep {

std::filesystem::path node_program() {
  if (const auto program = environment_variable("LOCKSTEP_NODE_PROGRAM")) return *program;
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename("lockstep-node");
}

std::filesystem::path library_folder() { return node_program().parent_path().parent_path() / "lib"; }

std::optional<std::filesystem::path> bundle_folder_of(const std::filesystem::path& program) {
  const std::filesystem::path folder = program.parent_path().parent_path();
  return folder.filename().native().starts_with("node-") ? std::optional(folder) : std::nullopt;
}

void keep_bundle_marked(const std::filesystem::path& program) {
  const std::optional<std::filesystem::path> bundle = bundle_folder_of(program);
  if (!bundle) return;
  static std::mutex mutex;
  static std::set<std::filesystem::path> marked;
  if (const std::lock_guard lock(mutex); !marked.insert(*bundle).second) return;
  // Nobody waits for it, since a network disk can hold it up.
  std::thread([folder = bundle->string()] {
    for (;; std::this_thread::sleep_for(std::chrono::hours(1))) ::utime(folder.c_str(), nullptr);
  }).detach();
}

std::vector<std::string> bundled_command(const std::string& program, const std::vector<std::string>& arguments) {
  std::vector<std::string> command;
  if (const auto loader = environment_variable("LOCKSTEP_NODE_LOADER")) {
    // The option takes the place of LD_LIBRARY_PATH, which a job may have set since the bundle started.
    std::string folders = environment_variable("LOCKSTEP_NODE_LIBRARY_PATH").value_or("");
    if (const auto more = environment_variable("LD_LIBRARY_PATH")) folders += ":" + *more;
    command = {*loader, "--library-path", folders};
  }
  command.push_back(node_program().replace_filename(program));
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

std::vector<std::string> node_command(const std::vector<std::string>& arguments) {
  return bundled_command(node_program().filename(), arguments);
}

std::vector<std::string> rank_wrapper() {
  std::istringstream words(environment_variable("LOCKSTEP_RANK_WRAPPER").value_or(""));
  return {std::istream_iterator<std::string>(words), std::istream_iterator<std::string>()};
}

}  // namespace lockstep
