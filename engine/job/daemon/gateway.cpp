#include "engine/job/daemon/gateway.h"

#include <atomic>
#include <csignal>
#include <thread>

#include <fcntl.h>
#include <sys/socket.h>

#include "engine/cluster/protocol/node_command.h"
#include "engine/job/controller.h"
#include "engine/job/daemon/crash_log.h"
#include "engine/job/daemon/job_entry.h"
#include "engine/job/daemon/local_jobs.h"
#include "engine/job/daemon/messages.h"
#include "engine/job/daemon/server.h"
#include "engine/os/files.h"
#include "engine/os/log.h"
#include "engine/os/process.h"
#include "engine/os/stream_ends.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr int kOwnerDescriptor = 3;

/// For the controller's last words, once the client has said its own.
constexpr auto kClosingTimeout = 3s;

void reply(const FromController& message) { write_all(STDOUT_FILENO, stream_header() + encode(message)); }

/// The controller has a session of its own, and holds none of our streams. So no hang-up reaches it, and no login waits
/// for it.
UniqueFd start_server() {
  std::signal(SIGCHLD, SIG_IGN);  // If it ends before this process does, it leaves no zombie.
  StreamEnds ends = make_socket_pair();
  ChildProcess({.command = bundled_command("lockstep", {kGatewayCommand, kServeAction}),
                .descriptors = {-1, -1, -1, ends.far.get()}})
      .release();
  return std::move(ends.near);
}

std::atomic<Shutdown> wanted_shutdown = Shutdown::No;

void on_signal(int number) {
  wanted_shutdown = number == SIGTERM && wanted_shutdown == Shutdown::No ? Shutdown::AfterOpenCalls : Shutdown::Now;
}

void serve() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, on_signal);
  ::fcntl(kOwnerDescriptor, F_SETFD, FD_CLOEXEC);
  const std::string id = fresh_job_id();
  log_crash_to(crash_log_of(id));
  log_info(fmt::format("The controller of job {} has started.", id));
  run_job_server(
      id, UniqueFd(kOwnerDescriptor), [](EventSink sink) { return start_controller(node_program(), std::move(sink)); },
      wanted_shutdown);
}

UniqueFd connect_to_job(const std::string& id) {
  check_job_id(id);
  JobContact contact = contact_job(id);
  if (!contact.listens) throw bad_input("There is no job {} on {}. It may have been stopped.", id, machine_name());
  if (!contact.socket) throw environment_error("The controller of job {} does not answer.", id);
  ::fcntl(contact.socket.get(), F_SETFL, 0);
  return std::move(contact.socket);
}

[[noreturn]] void carry_bytes(const UniqueFd& socket) {
  std::thread([&socket] {
    copy_bytes(STDIN_FILENO, socket.get());
    ::shutdown(socket.get(), SHUT_WR);
    std::this_thread::sleep_for(kClosingTimeout);
    std::_Exit(0);
  }).detach();
  copy_bytes(socket.get(), STDOUT_FILENO);
  std::_Exit(0);
}

}  // namespace

void run_gateway(std::string_view action, const std::string& id) {
  if (action == kServeAction) return serve();
  try {
    if (action == kCreateAction) carry_bytes(start_server());
    if (action == kAttachAction) carry_bytes(connect_to_job(id));
    if (action == kListAction) return reply(JobList{list_local_jobs()});
    if (action == kEndAction) {
      end_local_job(id);
      return reply(JobList{});
    }
  } catch (const std::exception& error) {
    return reply(to_failure(error));
  }
  throw bad_input("Lockstep runs this command for you. Use start, jobs, attach or stop.");
}

}  // namespace lockstep
