#include "engine/cluster/agent/file_receiver.h"

#include <atomic>
#include <deque>
#include <future>

#include "engine/base/hash.h"
#include "engine/inference/hub/content_hashes.h"
#include "engine/os/files.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/scoped.h"

namespace lockstep::test {
namespace {

constexpr int64_t kMebibyte = int64_t{1} << 20;

class Receiver : public testing::Test {
 protected:
  void SetUp() override {
    for (size_t at = 0; at < content.size(); at += 997) content[at] = static_cast<char>(mix64(at));
    const auto hashes = hash_files({folder.write("weights", content), folder.write("empty", "")}, {});
    offer.files = {{"empty", 0, hashes[1].hash}, {"weights", std::ssize(content), hashes[0].hash}};
  }

  // The link breaks once that much has been sent.
  std::filesystem::path receive(int64_t limit_bytes = INT64_MAX) {
    std::deque<WantBytes> wants;
    const auto next_block = [&] {
      if (sent_bytes >= limit_bytes) throw environment_error("cut off");
      const WantBytes want = wants.front();
      wants.pop_front();
      sent_bytes += want.bytes;
      return content.substr(want.offset, want.bytes);
    };
    const auto observer = [&](const DownloadProgress& progress) { return progress.done_bytes <= progress.total_bytes; };
    return receive_files(offer, {[&](const WantBytes& want) { wants.push_back(want); }, next_block, observer}).path;
  }

  TempFolder folder;
  ScopedVariable cache{"XDG_CACHE_HOME", folder.path()};
  std::filesystem::path target = folder.path() / "lockstep-models/model";
  std::string content = std::string(6 * kMebibyte + 5, 0);
  OfferFiles offer{.folder = "model"};
  std::atomic<int64_t> sent_bytes = 0;
};

TEST_F(Receiver, ResumesAndSendsNoByteTwice) {
  EXPECT_THAT([&] { receive(2 * kMebibyte); }, FailsWith(ErrorKind::Environment, "cut off"));
  EXPECT_FALSE(std::filesystem::exists(target / "weights"));
  EXPECT_TRUE(read_file(receive() / "weights") == content);
  EXPECT_EQ(read_file(receive() / "empty"), "");
  EXPECT_EQ(sent_bytes, content.size());
}

TEST_F(Receiver, ReplacesADamagedFileOrBeginning) {
  folder.write("lockstep-models/model/weights", std::string(content.size(), 'x'));
  folder.write("lockstep-models/model/weights.unfinished", "rubbish");
  EXPECT_TRUE(read_file(receive() / "weights") == content);
  ++offer.files[1].hash;
  EXPECT_THAT([&] { receive(); }, FailsWith(ErrorKind::Environment, "weights arrived damaged twice"));
}

TEST_F(Receiver, HostsThatShareTheFolderFetchItOnce) {
  auto other = std::async(std::launch::async, [&] { return receive(); });
  EXPECT_EQ(receive(), other.get());
  EXPECT_EQ(sent_bytes, content.size());
}

TEST_F(Receiver, ADiskThatFillsIsNamedAndTheCopyGoesOnLater) {
  const auto receive_on_a_small_disk = [&] {
    const test::ScopedFileLimit limit(kMebibyte + 7);
    receive();
  };
  EXPECT_THAT(receive_on_a_small_disk,
              FailsWith(ErrorKind::Environment, "File too large. Make room, or set XDG_CACHE_HOME"));
  EXPECT_FALSE(std::filesystem::exists(target / "weights"));
  EXPECT_TRUE(read_file(receive() / "weights") == content);
}

TEST_F(Receiver, AFolderThatCannotBeMadeIsNamed) {
  folder.write("lockstep-models", "");
  EXPECT_THAT([&] { receive(); }, FailsWith(ErrorKind::Environment, "Cannot write " + target.string()));
}

TEST_F(Receiver, ChecksTheDiskBeforeTheFirstByte) {
  offer.files.push_back({"huge", int64_t{1} << 60});
  EXPECT_THAT([&] { receive(); }, FailsWith(ErrorKind::Environment, "Set XDG_CACHE_HOME to a folder on a larger disk"));
  EXPECT_EQ(sent_bytes, 0);
}

}  // namespace
}  // namespace lockstep::test
