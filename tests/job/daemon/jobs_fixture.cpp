#include "tests/job/daemon/jobs_fixture.h"

#include <csignal>

#include <sys/socket.h>

#include "engine/os/files.h"
#include "engine/os/unique_fd.h"
#include "tests/support/loopback.h"

namespace lockstep::test {
namespace fs = std::filesystem;

JobOptions small_job(int ranks) {
  JobOptions options{.model = fixture("llama"), .ranks = ranks, .device = DeviceKind::Cpu};
  options.faults.stall_seconds = 600;
  return options;
}

Request small_request(RequestId id, std::vector<TokenId> prompt, int tokens) {
  return {id, std::move(prompt), {.max_new_tokens = tokens, .temperature = 0, .ignore_eos = true}};
}

Follower::Follower(const ControllerPlace& place)
    : client_(open_job_client(program("lockstep-node"), handlers(), place)) {}

Follower::Follower(const std::string& id, const ControllerPlace& place)
    : client_(attach_to_job(program("lockstep-node"), handlers(), place, id)) {}

JobHandlers Follower::handlers() {
  return {[this](Event event) {
            const std::lock_guard lock(mutex_);
            events_.push_back(std::move(event));
          },
          [this](const JobSummary& summary) {
            const std::lock_guard lock(mutex_);
            summary_ = summary;
          }};
}

Event Follower::next() {
  std::optional<Event> event;
  eventually([&] {
    const std::lock_guard lock(mutex_);
    if (events_.empty()) return false;
    event = std::move(events_.front());
    events_.pop_front();
    return true;
  });
  if (!event) throw environment_error("No event came.");
  return std::move(*event);
}

JobSummary Follower::await_summary(const std::function<bool(const JobSummary&)>& wanted) {
  std::optional<JobSummary> latest;
  const bool came = eventually([&] {
    const std::lock_guard lock(mutex_);
    latest = summary_;
    return latest && wanted(*latest);
  });
  if (!came) throw environment_error("No such summary came. The job is {}.", latest ? to_string(latest->standing) : "");
  return *latest;
}

JobSummary Follower::launch(const JobOptions& options) {
  client_->send(LaunchJob{options});
  await<JobReady>();
  return await_summary([](const JobSummary& job) { return job.standing == JobStanding::Ready; });
}

void JobsTest::TearDown() {
  if (!HasFailure()) {
    EXPECT_TRUE(eventually([this] { return controllers().empty(); }));
    EXPECT_TRUE(tag_.all_end());
    EXPECT_THAT(names_in(jobs_folder()), testing::IsEmpty());
  }
  for (const int id : controllers()) ::kill(id, SIGKILL);
}

std::vector<JobSummary> JobsTest::local_jobs() {
  JobsFound found = find_jobs(program("lockstep-node"), {ControllerPlace{}}).at(0);
  if (found.failure) throw Error(found.failure->kind, found.failure->message);
  return std::move(found.jobs);
}

JobSummary JobsTest::start_detached(const JobOptions& options) {
  Follower owner;
  owner.launch(options);
  owner->detach();
  return owner.await_summary([](const JobSummary& job) { return job.detached; });
}

std::optional<JobEnded> JobsTest::stop(const JobSummary& job) { return stop_job(program("lockstep-node"), {}, job); }

std::vector<int> JobsTest::controllers(const std::string& role) const {
  return tag_.processes("/lockstep controller " + role);
}

std::vector<Json> run_json(const Arguments& arguments) {
  const Outcome outcome = Program(arguments + Arguments{"--json"}).wait();
  EXPECT_EQ(outcome.code, 0) << testing::PrintToString(arguments) << "\n" << outcome.errors;
  return outcome.lines();
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder, absent)) names.push_back(entry.path().filename());
  return names;
}

std::string call_api(const std::string& url, const std::string& path, const std::string& body) {
  UniqueFd socket = connect_to_loopback(std::stoi(url.substr(url.rfind(':') + 1)));
  if (!socket) return "";
  const std::string request = fmt::format(
      "{} {} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n"
      "Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
      body.empty() ? "GET" : "POST", path, body.size(), body);
  ::send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL);
  return read_to_end(std::move(socket));
}

}  // namespace lockstep::test
