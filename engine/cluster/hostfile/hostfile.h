#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/setting.h"

namespace lockstep {

struct Host {
  std::string name;
  std::optional<std::string> user;
  std::optional<int> port;
  std::optional<std::vector<int>> slots;  ///< Device numbers, ascending. Nothing means every GPU found there.
  int line = 0;                           ///< Of the hostfile, from 1.
  std::optional<std::string> model;       ///< Its own path to the job's model.
  std::optional<std::string> interface;   ///< Where its ranks listen.
  std::vector<Setting> environment;
  std::vector<std::string> wrapper;  ///< A command that runs the one after it there, with its input and output.
  bool ssh = true;                   ///< Otherwise it is this computer, or the wrapper starts here.
};

/// False for `ssh=no`, and for a plain `localhost`.
inline bool needs_ssh(const Host& host) { return host.ssh && (host.name != "localhost" || host.user || host.port); }

struct HostfileProblem {
  int line = 0;         ///< From 1; 0 for the file as a whole.
  std::string message;  ///< What is wrong and what to write instead, without the line number.
};

struct Hostfile {
  std::vector<Host> hosts;  ///< From the lines that could be read.
  std::vector<HostfileProblem> problems;
};

/// Takes UTF-8. Never throws, so that an editor can show every problem while the user types.
Hostfile parse_hostfile(std::string_view text);

/// The file's text as UTF-8. A missing file, or one in an encoding that it does not name, is bad input.
std::string read_hostfile_text(const std::filesystem::path& path);

/// A missing file, or any problem, is bad input that names the file and the line.
std::vector<Host> load_hostfile(const std::filesystem::path& path);

/// The options of DeepSpeed's launcher, with their documented meaning.
struct HostFilter {
  std::string include;
  std::string exclude;
  std::optional<int> num_nodes;
  std::optional<int> num_gpus;
};

std::vector<Host> apply_filter(std::vector<Host> hosts, const HostFilter& filter);

}  // namespace lockstep
