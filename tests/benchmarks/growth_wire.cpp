// Prints how processor time and peak memory grow with hostfiles, known hosts and control messages. Each figure is taken
// in a process of its own, and a time is the mean of many rounds, since the kernel counts it in ticks.

#include <array>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/error.h"
#include "engine/cluster/agent/connection.h"
#include "engine/cluster/hostfile/forwarded_settings.h"
#include "engine/cluster/hostfile/hostfile.h"
#include "engine/cluster/protocol/codec.h"
#include "engine/cluster/ssh/known_hosts.h"
#include "tests/support/files.h"
#include "tests/support/sshd.h"

namespace lockstep::test {
namespace {

struct Case {
  const char* name;
  int usual_size;
  void (*run)(int size);
};

std::string numbered(fmt::format_string<int&> pattern, int count) {
  std::string text;
  for (int number = 0; number < count; ++number) text += fmt::format(pattern, number);
  return text;
}

void read_hosts(int hosts) { parse_hostfile(numbered("node-{} slots=8 env=A=1 # a note\n", hosts)); }

void filter_hosts(int hosts) {
  apply_filter(parse_hostfile(fmt::format("node-[0-{}] slots=8", hosts)).hosts,
               {.include = numbered("node-{}:0,2@", hosts) + "node-0"});
}

void read_variables(int variables) { parse_deepspeed_env(numbered("NCCL_{}=some value\n", variables), "it"); }

void read_known_hosts(int lines) {
  static const TempFolder kFolder;
  static const std::string kKey = generate_ssh_key(kFolder.path() / "key");
  std::string text;
  for (int line = 0; line < lines; ++line) text += fmt::format("node-{} {}\n", line, kKey);
  const SshTarget target{.host_name = "node-0", .user_known_hosts = {kFolder.write("known_hosts", text)}};
  KnownHosts(target).algorithms();
}

void carry(const ToAgent& message) {
  StreamEnds ends = make_socket_pair();
  Connection sender(std::move(ends.near));
  Connection receiver(std::move(ends.far));
  sender.send(encode(message));
  std::vector<std::string> frames;
  while ((frames = receiver.exchange()).empty()) sender.exchange();
  decode<ToAgent>(frames.front());
}

void carry_tokens(int tokens) { carry(LeaderCommands{{Request{1, std::vector<TokenId>(tokens, 12345)}}}); }

void carry_text(int bytes) { carry(LeaderCommands{{Request{1, std::string(bytes, 'x')}}}); }

void read_log(int lines) { LogReader().read(numbered("NCCL INFO Channel {} via NET/Socket/0\n", lines)); }

constexpr auto kCases = std::to_array<Case>({{"Hostfile, in hosts", 400, read_hosts},
                                             {"--include, in hosts", 400, filter_hosts},
                                             {".deepspeed_env, in variables", 25, read_variables},
                                             {"known_hosts, in lines", 3000, read_known_hosts},
                                             {"Control message, in tokens", 32'000, carry_tokens},
                                             {"Control message, in bytes of text", 500'000, carry_text},
                                             {"A host's log, in lines", 10'000, read_log}});

rusage usage_of(const std::function<void()>& work) {
  std::fflush(stdout);
  const pid_t child = ::fork();
  if (child == 0) {
    work();
    std::exit(0);
  }
  int status = 0;
  rusage usage{};
  if (::wait4(child, &status, 0, &usage) != child || status != 0) throw environment_error("A measurement failed.");
  return usage;
}

struct Cost {
  double milliseconds;
  double mebibytes;
};

Cost cost_of(const Case& one, int size) {
  constexpr int kRounds = 100;
  const rusage usage = usage_of([&] {
    for (int round = 0; round < kRounds; ++round) one.run(size);
  });
  const double seconds =
      static_cast<double>(usage.ru_utime.tv_sec) + 1e-6 * static_cast<double>(usage.ru_utime.tv_usec);
  return {1000 * seconds / kRounds, static_cast<double>(usage.ru_maxrss) / 1024};
}

void measure(const Case& one) {
  const Cost usual = cost_of(one, one.usual_size);
  const Cost large = cost_of(one, 10 * one.usual_size);
  fmt::print("{:34} {:>7}: {:6.2f} ms to {:6.2f} ms, {:3.0f} MiB to {:3.0f} MiB\n", one.name, one.usual_size,
             usual.milliseconds, large.milliseconds, usual.mebibytes, large.mebibytes);
}

}  // namespace
}  // namespace lockstep::test

int main() {
  for (const auto& one : lockstep::test::kCases) lockstep::test::measure(one);
}
