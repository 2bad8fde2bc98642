#include "tests/support/processes.h"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <thread>

#include "engine/base/error.h"

namespace lockstep::test {

using namespace std::chrono_literals;

namespace {

/// A file of /proc, with spaces for its null bytes. Empty for a process that has ended or is another user's.
std::string read_words(const std::filesystem::path& file) {
  std::ostringstream content;
  content << std::ifstream(file).rdbuf();
  std::string text = content.str();
  std::ranges::replace(text, '\0', ' ');
  return text;
}

}  // namespace

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 2min;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(20ms);
  }
  return true;
}

ProcessTag::ProcessTag() : value_(fmt::format("{}-{}", ::getpid(), std::random_device{}())) {
  ::setenv(kVariable, value_.c_str(), 1);
}

ProcessTag::~ProcessTag() {
  ::unsetenv(kVariable);
  for (const int id : nodes()) ::kill(id, SIGKILL);
}

std::vector<int> ProcessTag::processes(const std::string& text) const {
  std::vector<int> ids;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const int id = static_cast<int>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    if (id > 0 && read_words(entry.path() / "cmdline").find(text) != std::string::npos &&
        read_words(entry.path() / "environ").find(fmt::format("{}={} ", kVariable, value_)) != std::string::npos) {
      ids.push_back(id);
    }
  }
  return ids;
}

int ProcessTag::node(const std::string& role) const {
  std::vector<int> ids;
  if (!eventually([&] { return (ids = nodes(role)).size() == 1; })) {
    throw environment_error("There are {} processes 'lockstep-node {}'.", ids.size(), role);
  }
  return ids.front();
}

}  // namespace lockstep::test
