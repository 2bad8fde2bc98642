#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "engine/job/daemon/client.h"
#include "engine/job/daemon/finder.h"
#include "tests/support/files.h"
#include "tests/support/processes.h"
#include "tests/support/program.h"
#include "tests/support/scoped.h"

namespace lockstep::test {

/// The test Llama on CPU ranks.
JobOptions small_job(int ranks = 1);

Request small_request(RequestId id, std::vector<TokenId> prompt = {5, 17, 9}, int tokens = 6);

/// A client, and all that it has been told.
class Follower {
 public:
  /// Launches jobs of its own.
  explicit Follower(const ControllerPlace& place = {});
  explicit Follower(const std::string& id, const ControllerPlace& place = {});

  JobClient* operator->() { return client_.get(); }

  /// Skips to the next event of one type. Throws if the job ends first.
  template <typename Wanted>
  Wanted await() {
    while (true) {
      Event event = next();
      if (auto* wanted = std::get_if<Wanted>(&event)) return std::move(*wanted);
      if (const auto* end = std::get_if<JobEnded>(&event)) {
        throw environment_error("The job has ended. {}", end->failure.value_or(Failure{}).message);
      }
    }
  }

  JobSummary await_summary(const std::function<bool(const JobSummary&)>& wanted);

  /// Launches, and waits until the job is ready.
  JobSummary launch(const JobOptions& options);

 private:
  JobHandlers handlers();
  Event next();

  std::mutex mutex_;
  std::deque<Event> events_;
  std::optional<JobSummary> summary_;
  std::unique_ptr<JobClient> client_;
};

/// Has a state folder of its own, and fails a test that leaves a process or an entry behind.
class JobsTest : public testing::Test {
 protected:
  void TearDown() override;

  static std::vector<JobSummary> local_jobs();

  /// A ready job that nobody follows.
  static JobSummary start_detached(const JobOptions& options = small_job());
  static std::optional<JobEnded> stop(const JobSummary& job);

  /// This test's processes whose arguments start with `lockstep controller ROLE`.
  std::vector<int> controllers(const std::string& role = "") const;

  std::filesystem::path jobs_folder() const { return folder_.path() / "state/lockstep/jobs"; }
  const ProcessTag& tag() const { return tag_; }
  const TempFolder& folder() const { return folder_; }

 private:
  ProcessTag tag_;
  TempFolder folder_;
  ScopedVariable state_{"XDG_STATE_HOME", folder_.path() / "state"};
};

/// Runs `lockstep` with --json, and expects success. It may leave a job behind.
std::vector<Json> run_json(const Arguments& arguments);

/// The names in a folder, which need not exist.
std::vector<std::string> names_in(const std::filesystem::path& folder);

/// The whole response of a server on this computer: to a GET, or with a body to a POST. Empty if none listens.
std::string call_api(const std::string& url, const std::string& path, const std::string& body = "");

}  // namespace lockstep::test
