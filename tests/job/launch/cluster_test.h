#pragma once

#include <memory>
#include <optional>
#include <string>

#include "tests/support/event_log.h"
#include "tests/support/program.h"
#include "tests/support/sshd.h"

namespace lockstep::test {

/// Jobs on SSH hosts, from the terminal or through a controller.
class ClusterTest : public CliTest {
 protected:
  const SshCluster& start(SshClusterOptions options = {}) {
    options.environment.emplace(ProcessTag::kVariable, tag().value());
    return cluster_.emplace(options);
  }
  const SshCluster& cluster() const { return cluster_.value(); }

  Arguments on(const std::string& hostfile) const {
    return {"--hostfile", folder().write("hostfile", hostfile), "--ssh-config", cluster().config_file()};
  }

  static Arguments generate() {
    return on_fixture("generate", "llama", "--prompt-ids 1,5,9 --max-new-tokens 6 --ignore-eos --json");
  }

  /// Returns what the job said on standard error.
  std::string expect_bits_of_one_rank(const Arguments& options) const {
    static const Json kDigest = run(generate()).lines().at(0).at("logits_digest");
    const Outcome outcome = run(generate() + options);
    EXPECT_EQ(outcome.code, 0) << outcome.errors;
    EXPECT_THAT(outcome.out, testing::HasSubstr(kDigest.dump()));
    return outcome.errors;
  }

  JobOptions job(const std::string& hostfile) const {
    return {.model = fixture("llama"),
            .hostfile = folder().write("hostfile", hostfile),
            .device = DeviceKind::Cpu,
            .ssh_config = cluster().config_file()};
  }

  /// The first call starts the controller, which must come after the cluster.
  void send(Command command) {
    if (!controller_) controller_ = start_controller(program("lockstep-node"), events_.sink());
    controller_->send(std::move(command));
  }
  EventLog& events() { return events_; }

  JobEnded stop() {
    send(StopJob{});
    return events_.await<JobEnded>();
  }

  void TearDown() override {
    controller_.reset();
    EXPECT_TRUE(tag().all_end());
  }

 private:
  std::optional<SshCluster> cluster_;
  EventLog events_;
  std::unique_ptr<Controller> controller_;
};

/// The same, on hosts that each have a network namespace.
class NamespaceClusterTest : public ClusterTest {
 protected:
  void SetUp() override {
    if (!NamespaceNetwork::allowed()) GTEST_SKIP() << "Network namespaces are not allowed here.";
    start({.namespaces = true});
  }
  const NamespaceNetwork& network() const { return *cluster().network(); }
};

}  // namespace lockstep::test
