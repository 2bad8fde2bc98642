#include <algorithm>
#include <csignal>
#include <map>

#include <fmt/core.h>
#include <sys/stat.h>

#include "engine/os/files.h"
#include "tests/support/program.h"
#include "tests/support/sshd.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

constexpr int kPrompts = 2000;

/// A result that is written again has another inode.
using Identities = std::map<fs::path, ino_t>;

Identities results_in(const fs::path& folder) {
  Identities results;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    struct stat status{};
    if (entry.path().extension() == ".json" && ::stat(entry.path().c_str(), &status) == 0) {
      results[entry.path().filename()] = status.st_ino;
    }
  }
  return results;
}

class BatchRecovery : public CliTest {
 protected:
  Arguments batch(const fs::path& output) const {
    return on_fixture("batch", "llama",
                      "--json --no-recover --temperature 1 --top-p 0.9 --seed 11 --max-new-tokens 12") +
           Arguments{"--input", folder().path() / "in", "--output", output};
  }
};

TEST_F(BatchRecovery, TwoKilledControllersAndAKilledRankChangeNoResult) {
  for (int id = 0; id < kPrompts; ++id) {
    const Json record{{"id", id}, {"prompt", fmt::format("{} {}", id, std::string(id % 23, 'a' + (id % 26)))}};
    folder().write(fmt::format("in/{}.json", id), dump_json(record));
  }
  const fs::path undisturbed = folder().path() / "undisturbed";
  const fs::path output = folder().path() / "out";
  ASSERT_EQ(run(batch(undisturbed)).code, 0);

  const SshCluster cluster({.environment = {{ProcessTag::kVariable, tag().value()}}});
  const Arguments over_ssh =
      batch(output) + Arguments{"--hostfile", cluster.write_hostfile(2), "--ssh-config", cluster.config_file()};
  Identities finished;
  for (const bool kills_rank : {false, true, false}) {
    Program program(over_ssh);
    ASSERT_TRUE(eventually([&] { return results_in(output).size() >= finished.size() + kPrompts / 8; }))
        << program.errors();
    ::kill(kills_rank ? tag().node("rank 3") : program.id(), SIGKILL);
    const Outcome outcome = program.wait();
    ASSERT_EQ(outcome.code, kills_rank ? 3 : -SIGKILL) << outcome.errors;
    if (kills_rank) {
      EXPECT_EQ(outcome.lines().back()["verdict"]["ranks"], Json::array({3}));
    }
    EXPECT_TRUE(tag().all_end());
    finished.merge(results_in(output));
  }

  const Outcome last = run(over_ssh);
  ASSERT_EQ(last.code, 0) << last.errors;
  EXPECT_EQ(last.lines().back()["skipped"], finished.size());
  EXPECT_EQ(last.lines().back()["answered"], kPrompts - finished.size());
  EXPECT_TRUE(std::ranges::includes(results_in(output), finished)) << "A finished result was written again.";
  EXPECT_EQ(std::distance(fs::directory_iterator(output), {}), kPrompts);
  for (int id = 0; id < kPrompts; ++id) {
    const std::string name = fmt::format("{}.json", id);
    ASSERT_EQ(read_file(output / name), read_file(undisturbed / name));
  }
}

}  // namespace
}  // namespace lockstep::test
