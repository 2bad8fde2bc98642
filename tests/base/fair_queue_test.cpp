#include "engine/base/fair_queue.h"

#include <vector>

#include <gmock/gmock.h>

namespace lockstep {
namespace {

std::vector<int64_t> pop_all(FairQueue& queue) {
  std::vector<int64_t> ids;
  while (!queue.empty()) ids.push_back(queue.pop());
  return ids;
}

TEST(FairQueue, CallersGetEqualSharesAndKeepTheirOwnOrder) {
  FairQueue queue;
  for (const int64_t id : {13, 12, 11}) queue.push(id, 1, 100);
  for (const int64_t id : {20, 21, 22, 23}) queue.push(id, 2, 45);
  queue.erase(12);
  queue.erase(99);
  EXPECT_THAT(pop_all(queue), testing::ElementsAre(20, 21, 13, 22, 23, 11));
  EXPECT_FALSE(queue.has_caller(1));
}

TEST(FairQueue, ADearIdIsPassedOnlyForAWhile) {
  FairQueue queue;
  queue.push(0, 0, 1000);
  int64_t passed = 0;
  do {
    ++passed;
    queue.push(passed, passed, 100);
  } while (queue.pop() != 0 && passed < 100);
  EXPECT_GT(passed, 10);
  EXPECT_LT(passed, 20);
}

TEST(FairQueue, TheCallerWithTheFewestRunningGoesFirst) {
  FairQueue queue;
  for (const int64_t id : {10, 11, 12}) queue.push(id, 1, 1);
  queue.push(20, 2, 1000);
  EXPECT_EQ(queue.start(), 10);
  EXPECT_EQ(queue.start(), 20);
  EXPECT_EQ(queue.start(), 11);
  EXPECT_EQ(queue.running(1), 2);

  queue.requeue(11);
  EXPECT_FALSE(queue.is_running(11));
  EXPECT_THAT(pop_all(queue), testing::ElementsAre(11, 12));
  EXPECT_TRUE(queue.is_running(20));
  queue.erase(20);
  EXPECT_FALSE(queue.has_caller(2));
}

}  // namespace
}  // namespace lockstep
