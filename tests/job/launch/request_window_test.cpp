#include "engine/job/request_window.h"

#include <gmock/gmock.h>

#include "engine/api/request_memory.h"

namespace lockstep {
namespace {

const JobPlan kSmallPlan{.context = 8192, .stages = {{{0, 1}, {0, 1}}}, .ranks = {{}}};

std::vector<RequestId> take_ids(RequestWindow& window) {
  std::vector<RequestId> ids;
  for (const Request& request : window.take(kSmallPlan)) ids.push_back(request.id);
  return ids;
}

Request text_request(RequestId id, CallerId caller, size_t bytes) {
  return {.id = id, .prompt = std::string(bytes, 'x'), .caller = caller};
}

TEST(RequestWindow, AFloodOfPromptsGoesByTurnsAsTheLeaderAcceptsThem) {
  RequestWindow window;
  for (RequestId id = 0; id < 30; ++id) window.add(text_request(id, 1 + id / 15, 243'000));
  EXPECT_THAT(take_ids(window), testing::ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(take_ids(window), testing::IsEmpty());
  window.add(text_request(30, 3, 1000));
  EXPECT_THAT(take_ids(window), testing::ElementsAre(30));

  window.remove(15);
  for (const RequestId id : {0, 1, 2, 3}) window.note_accepted(id);
  EXPECT_THAT(take_ids(window), testing::ElementsAre(4, 5, 16, 6));
}

TEST(RequestWindow, OpenRequestsStayWithinThePlanAndANewcomerStillGetsIn) {
  RequestWindow window;
  for (RequestId id = 0; id < 1000; ++id) {
    window.add({.id = id, .options = {.sequences = 128, .stop = {64, std::string(1024, 'x')}}, .caller = 1});
  }
  int open = 0;
  for (std::vector<RequestId> ids = take_ids(window); !ids.empty(); ids = take_ids(window)) {
    for (const RequestId id : ids) window.note_accepted(id);
    open += static_cast<int>(ids.size());
  }
  EXPECT_EQ(open, request_window_bytes(kSmallPlan) / ((5 * 64 + 128) << 10));
  window.add(text_request(1000, 2, 8000));
  EXPECT_THAT(take_ids(window), testing::ElementsAre(1000));
  window.remove(0);
  EXPECT_THAT(take_ids(window), testing::ElementsAre(open));
}

TEST(RequestWindow, ARequestLargerThanTheWindowGoesAlone) {
  RequestWindow window;
  for (RequestId id = 0; id < 2; ++id) window.add(text_request(id, 0, 2 * kUnacceptedBytes));
  EXPECT_THAT(take_ids(window), testing::ElementsAre(0));
  window.remove(0);
  EXPECT_THAT(take_ids(window), testing::ElementsAre(1));
}

}  // namespace
}  // namespace lockstep
