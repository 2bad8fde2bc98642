#include "engine/base/files.h"

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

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

TEST(Json, RefusesDamageAndDepthByName) {
  EXPECT_THAT([] { parse_json("{\"a\": }", "x.json"); }, FailsWith(ErrorKind::BadInput, "x.json is not valid JSON"));
  EXPECT_THAT([] { parse_json(std::string(100000, '['), "x.json"); }, FailsWith(ErrorKind::BadInput, "64 levels"));
  EXPECT_EQ(parse_json("\"\\\"" + std::string(100, '[') + "\"", "x.json").get<std::string>().size(), 101);
}

}  // namespace
}  // namespace lockstep
