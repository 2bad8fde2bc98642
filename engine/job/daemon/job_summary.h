#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/cluster/bundle/node_channel.h"
#include "engine/diagnosis/verdicts/verdict.h"
#include "engine/job/job_options.h"
#include "engine/serving/batch/batch.h"

namespace lockstep {

/// Where a controller runs.
struct ControllerPlace {
  std::optional<Host> host;  ///< Nothing for this computer.
  std::optional<std::filesystem::path> ssh_config;
  std::shared_ptr<LoginMemory> logins;  ///< Optional. With it, a second login asks for no secret again.

  /// The host's, or "this computer".
  std::string name() const { return host ? host->name : "this computer"; }
};

enum class JobStanding : uint8_t {
  Launching,
  Asking,  ///< A login waits for somebody to attach and answer.
  Ready,
  Stalled,  ///< It has a verdict that may clear.
  Failed,
  Restarting,
  Stopping,
  Finished,  ///< Its batch is done and its ranks have ended.

  // Of these only the id, the model, the controller's process and the detail are known.
  Silent,        ///< Its controller does not answer.
  Incompatible,  ///< Another version of Lockstep runs it. It can only be stopped.
  Lost,          ///< Its controller was killed. It is listed once.
};

/// "launching", "asking", "ready", …
std::string_view to_string(JobStanding standing);

/// A prompt that has failed.
struct BatchError {
  std::string origin;  ///< "prompts.jsonl, line 3".
  std::string message;
};

struct BatchSummary {
  std::filesystem::path input;  ///< Full paths, on the controller's machine.
  std::filesystem::path output;
  std::optional<BatchProgress> progress;  ///< Once the input has been read.
  bool ended = false;
  std::optional<Failure> failure;  ///< Why it ended early.
  std::vector<BatchError> errors;  ///< The latest 200.
};

/// A job whose controller runs in a process of its own.
struct JobSummary {
  std::string id;
  std::string machine;  ///< What the controller's machine calls itself.
  int process_id = 0;   ///< The controller's.
  int64_t started = 0;  ///< Unix time.
  bool detached = false;
  JobStanding standing = JobStanding::Launching;
  std::string detail;  ///< For the user: why it stands so, if that needs saying.
  JobOptions options;  ///< Its hostfile and SSH config lie on the computer from which it was launched.
  int ranks = 0;       ///< Once it is planned.
  std::optional<Verdict> verdict;
  std::optional<std::string> api_url;  ///< As seen from the controller's machine.
  std::optional<Failure> api_failure;  ///< Why the API that was asked for is not served.
  std::optional<BatchSummary> batch;

  // Over all clients, the API and the batch.
  int64_t generated_tokens = 0;
  int waiting_sequences = 0;  ///< They have no token yet.
  int running_sequences = 0;
};

}  // namespace lockstep
