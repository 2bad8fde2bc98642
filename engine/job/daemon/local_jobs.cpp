#include "engine/job/daemon/local_jobs.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <tuple>

#include "engine/cluster/agent/connection.h"
#include "engine/job/daemon/job_entry.h"
#include "engine/job/daemon/messages.h"
#include "engine/os/private_socket.h"
#include "engine/os/waiting.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr auto kAnswerTimeout = 10s;
constexpr auto kEndTimeout = 20s;

/// What has come, which is nothing at the deadline and at the stream's end.
std::string read_until(UniqueFd& socket, const Deadline& deadline) {
  std::string bytes;
  while (socket && bytes.empty()) {
    std::array<pollfd, 1> watched{{{socket.get(), POLLIN, 0}}};
    const bool in_time = poll_until(watched, deadline);
    bytes = read_available(socket);
    if (!in_time) break;
  }
  return bytes;
}

/// Nothing if the controller hangs up, as one does whose job has just ended.
std::optional<JobSummary> await_summary(JobSummary entry, UniqueFd socket, const Deadline& deadline) {
  const bool connected = static_cast<bool>(socket);
  try {
    FrameReader reader;
    for (std::string bytes; !(bytes = read_until(socket, deadline)).empty();) {
      for (const std::string& frame : reader.read(bytes)) {
        FromController message = decode<FromController>(frame);
        if (auto* summary = std::get_if<JobSummary>(&message)) return std::move(*summary);
      }
    }
  } catch (const Error& error) {
    entry.standing = JobStanding::Incompatible;
    entry.detail = fmt::format("Another version of Lockstep runs it. {}", error.what());
    return entry;
  }
  if (connected && !socket) return std::nullopt;
  if (entry.standing == JobStanding::Silent) {
    entry.detail = fmt::format("Its controller has not answered for {} s. It may be frozen.", kAnswerTimeout.count());
  }
  return entry;
}

std::string explain_loss(const std::string& id) {
  const std::filesystem::path log = crash_log_of(id);
  if (std::error_code absent; std::filesystem::exists(log, absent)) {
    return fmt::format("Its controller crashed: see {} on {}.", log.string(), machine_name());
  }
  return "Its controller was killed, or its machine restarted.";
}

/// The connection closes when the process ends, even if it was never accepted.
bool await_end(UniqueFd& socket) {
  const Deadline deadline = deadline_in(kEndTimeout);
  while (socket && !has_passed(deadline)) read_until(socket, deadline);
  return !socket;
}

}  // namespace

JobContact contact_job(const std::string& id) {
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket) throw system_error("Cannot create a socket");
  if (!with_abstract_name(::connect, socket, job_socket_name(id))) return {.listens = errno == EAGAIN};
  if (!is_own_user(socket)) return {};
  const int process_id = peer_process(socket);
  return {std::move(socket), process_id, true};
}

std::vector<JobSummary> list_local_jobs() {
  // All are asked before any is waited for.
  std::vector<std::pair<JobSummary, JobContact>> asked;
  for (const std::string& id : list_entries()) asked.emplace_back(read_entry(id), contact_job(id));

  std::vector<JobSummary> jobs;
  const Deadline deadline = deadline_in(kAnswerTimeout);
  for (auto& [entry, contact] : asked) {
    if (contact.listens) {
      if (auto job = await_summary(entry, std::move(contact.socket), deadline)) jobs.push_back(std::move(*job));
    } else if (entry.standing == JobStanding::Incompatible) {
      jobs.push_back(entry);  // Only its own version can tell whether it lives.
    } else if (remove_stale_entry(entry.id)) {
      entry.standing = JobStanding::Lost;
      entry.detail = explain_loss(entry.id) + " Its entry has been removed.";
      jobs.push_back(entry);
    }
  }
  std::ranges::sort(jobs, {}, [](const JobSummary& job) { return std::tie(job.started, job.process_id); });
  return jobs;
}

void end_local_job(const std::string& id) {
  check_job_id(id);
  JobContact contact = contact_job(id);
  if (contact.listens) {
    if (contact.process_id <= 0) {
      throw environment_error("The controller of job {} cannot be reached from here. End its process, {}, on {}.", id,
                              read_entry(id).process_id, machine_name());
    }
    ::kill(contact.process_id, SIGINT);
    ::kill(contact.process_id, SIGCONT);
    if (!await_end(contact.socket)) {
      ::kill(contact.process_id, SIGKILL);
      if (!await_end(contact.socket)) {
        throw environment_error("The controller of job {}, process {} on {}, does not end even when killed.", id,
                                contact.process_id, machine_name());
      }
    }
  }
  remove_stale_entry(id);
}

}  // namespace lockstep
