#include "engine/cluster/agent/inspection/thread_watch.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include <fmt/core.h>

namespace lockstep {
namespace {

/// Longer than a thread that only ticks has to wait for its turn.
constexpr std::chrono::milliseconds kWorkingStretch{400};

}  // namespace

std::vector<int> threads_of(int process_id) {
  std::vector<int> ids;
  std::error_code gone;
  for (std::filesystem::directory_iterator entry(fmt::format("/proc/{}/task", process_id), gone), end;
       !gone && entry != end; entry.increment(gone)) {
    ids.push_back(std::atoi(entry->path().filename().c_str()));
  }
  return ids;
}

ThreadWatch::Thread ThreadWatch::read_thread(int process_id, int thread_id) {
  Thread thread;
  std::ifstream status(fmt::format("/proc/{}/task/{}/status", process_id, thread_id));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("State:\tR")) thread.runnable = true;
    if (line.starts_with("voluntary_ctxt_switches:")) thread.sleeps = std::atoll(&line[line.find(':') + 1]);
  }
  return thread;
}

bool ThreadWatch::has_worked(int process_id) {
  bool worked = threads_.empty();
  std::map<int, Thread> latest;
  for (const int id : threads_of(process_id)) {
    Thread& thread = latest[id] = read_thread(process_id, id);
    const auto before = threads_.find(id);
    if (before == threads_.end()) continue;
    const bool has_slept = thread.sleeps != before->second.sleeps;
    if (thread.runnable && before->second.runnable && !has_slept) thread.awake_since = before->second.awake_since;
    worked = worked ||
             (id == process_id ? thread.runnable || has_slept : Clock::now() - thread.awake_since >= kWorkingStretch);
  }
  threads_ = std::move(latest);
  return worked;
}

}  // namespace lockstep
