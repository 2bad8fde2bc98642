#include <filesystem>
#include <string>

#include <gtest/gtest.h>

#include "engine/os/files.h"
#include "tests/fuzz/target.h"

namespace lockstep::fuzz {
namespace {

class Corpus : public testing::TestWithParam<const Target*> {};

TEST_P(Corpus, IsUsedOrRefusedWithAnError) {
  int accepted = 0;
  for (const auto& entry : std::filesystem::directory_iterator(test::fixture("../fuzz/corpus") / GetParam()->name)) {
    const std::string input = read_file(entry.path());
    EXPECT_NO_THROW(accepted += accepts([&] { GetParam()->use(input); }) ? 1 : 0) << entry.path();
  }
  EXPECT_GT(accepted, 0) << "The corpus is empty, or nothing in it gets past the parser.";
}

// GoogleTest reads the list in main(), when every target is in it.
INSTANTIATE_TEST_SUITE_P(Each, Corpus, testing::ValuesIn(targets()),
                         [](const auto& each) { return std::string(each.param->name); });

}  // namespace
}  // namespace lockstep::fuzz
