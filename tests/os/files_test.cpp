#include "engine/os/files.h"

#include <cstdlib>

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include "engine/base/excerpt.h"
#include "engine/os/model_files.h"
#include "engine/os/unique_fd.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/scoped.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using test::FailsWith;

TEST(Files, ARefusalNamesTheFullPathAndTheCause) {
  const test::TempFolder folder;
  EXPECT_THAT([] { read_file("absent"); },
              FailsWith(ErrorKind::BadInput, fs::absolute("absent").string() + ": No such"));
  EXPECT_THAT([&] { read_file(folder.path()); }, FailsWith(ErrorKind::BadInput, "Is a directory"));
  EXPECT_THAT([&] { read_file(folder.write("long", "12345"), 4); }, FailsWith(ErrorKind::BadInput, "limit of 4 B"));
}

TEST(Files, ReplacingKeepsLinkAndPermissionsAndLeavesNoDraft) {
  const test::TempFolder folder;
  const fs::path file = folder.write("file", "old");
  fs::permissions(file, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(file, folder.path() / "link");

  write_file_atomically(folder.path() / "link", "new");

  EXPECT_EQ(read_file(file), "new");
  EXPECT_TRUE(fs::is_symlink(folder.path() / "link"));
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 2);
}

TEST(Files, APrivateOneIsClosedToOthersUnlessItsOwnerHasOpenedIt) {
  const test::TempFolder folder;
  const fs::path file = folder.path() / "chat.json";
  const mode_t usual = ::umask(0);
  write_private_file(file, "first");
  ::umask(usual);
  EXPECT_EQ(fs::status(file).permissions(), fs::perms{0600});
  fs::permissions(file, fs::perms{0640});
  write_private_file(file, "second");
  EXPECT_EQ(fs::status(file).permissions(), fs::perms{0640});
}

TEST(Files, APipeIsWrittenToAndNotReplaced) {
  const test::TempFolder folder;
  const fs::path pipe = folder.path() / "pipe";
  ASSERT_EQ(::mkfifo(pipe.c_str(), 0600), 0);
  const UniqueFd reader(::open(pipe.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  write_file_atomically(pipe, "new");
  std::string got(3, ' ');
  EXPECT_EQ(::read(reader.get(), got.data(), got.size()), 3);
  EXPECT_EQ(got, "new");
  EXPECT_TRUE(fs::is_fifo(pipe));
}

TEST(ModelFiles, ALinkMayLeadOnlyIntoTheFolderOrToABlobOfTheHubCache) {
  const test::TempFolder root;
  for (const char* file : {"secret", "model-2/file", "model/inner/file", "hub/models--a/blobs/1", "hub/blobs/ab/2"}) {
    root.write(file, "content");
  }
  fs::create_symlink("../../blobs/ab/2", root.path() / "hub/models--a/blobs/shared");
  fs::create_symlink("../../../secret", root.path() / "hub/models--a/blobs/false");
  fs::create_symlink("..", root.path() / "model/up");
  const auto read_through = [&](const std::string& folder, const char* target) {
    const fs::path link = root.path() / folder / "link";
    fs::create_directories(link.parent_path());
    fs::remove(link);
    fs::create_symlink(target, link);
    return read_model_file(link);
  };
  const std::string snapshot = "hub/models--a/snapshots/c1";
  EXPECT_EQ(read_through("model", "inner/file"), "content");
  EXPECT_EQ(read_through("model/up/model", "inner/file"), "content");
  EXPECT_EQ(read_through("model", "../hub/models--a/blobs/1"), "content");
  EXPECT_EQ(read_through(snapshot, "../../blobs/1"), "content");
  EXPECT_EQ(read_through(snapshot, "../../blobs/shared"), "content");

  const auto leaves = FailsWith(ErrorKind::BadInput, "outside the model's folder");
  for (const char* target : {"../secret", "up/secret", "../model-2/file", "../hub/blobs/ab/2"}) {
    EXPECT_THAT([&] { read_through("model", target); }, leaves) << target;
  }
  EXPECT_THAT([&] { read_through(snapshot, "../../blobs/false"); }, leaves);
  EXPECT_THAT([&] { read_through("model", "link"); }, FailsWith(ErrorKind::BadInput, "symbolic links"));
  EXPECT_THAT([&] { read_through("model", "inner"); }, FailsWith(ErrorKind::BadInput, "not a regular file"));

  const test::ScopedVariable follow("LOCKSTEP_FOLLOW_LINKS", "1");
  EXPECT_NO_THROW(read_through("model", "../secret"));
}

TEST(ModelFiles, ALongOneIsRefusedUnread) {
  const test::TempFolder folder;
  const fs::path file = folder.write("tokenizer.json", "");
  fs::resize_file(file, kMaxModelFileBytes + 1);
  EXPECT_THAT([&] { read_model_file(file); }, FailsWith(ErrorKind::BadInput, "limit of 128.0 MiB"));
}

TEST(Excerpt, EndsBetweenTwoCharactersAndSpellsOutControls) {
  EXPECT_EQ(excerpt("aé", 3), "aé");
  EXPECT_EQ(excerpt("aéb", 2), "a…");
  EXPECT_EQ(excerpt(std::string_view("a\0\x1B", 3)), "a\\x00\\x1b");
}

}  // namespace
}  // namespace lockstep
