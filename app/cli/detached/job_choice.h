#pragma once

#include <optional>
#include <string>

#include "app/cli/detached/job_search.h"
#include "app/cli/job_session.h"

namespace lockstep::cli {

/// --job and --on, with which a command joins a running job in place of starting its own.
class JobChoice {
 public:
  /// `session` must outlive this.
  JobChoice(const OptionGroup& command, SessionOptions& session);

  /// Call it once, after parsing. Looks for the job that is named, if one is, and gives the session that job's options.
  void resolve();

  /// Either way, its events include JobPlanned and JobReady.
  JobSession open() const;

 private:
  OptionGroup command_;
  SessionOptions& session_;
  std::optional<std::string> id_;
  JobSearch search_;
  std::optional<PlacedJob> running_;
};

}  // namespace lockstep::cli
