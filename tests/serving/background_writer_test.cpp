#include "app/options/background_writer.h"

#include <chrono>
#include <string>

#include <gtest/gtest.h>

#include "engine/base/queue.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

TEST(BackgroundWriter, KeepsABoundedBacklogForAStuckReaderAndCountsTheRest) {
  Queue<std::string> written;
  Queue<bool> read;
  BackgroundWriter writer(
      [&](std::string_view text) {
        written.push(std::string(text));
        read.pop(2min);
      },
      8);
  writer.write("first\n");
  EXPECT_EQ(written.pop(2min), "first\n");
  for (const char* line : {"kept\n", "dropped\n", "a\n"}) writer.write(line);
  read.push(true);
  EXPECT_EQ(written.pop(2min), "kept\n(2 lines were dropped here, because nobody was reading.)\n");
  writer.write("last\n");
  read.push(true);
  read.push(true);
  writer.flush(2min);
  EXPECT_EQ(written.pop(), "last\n");
}

}  // namespace
}  // namespace lockstep
