#include "engine/serving/dispatcher.h"

#include <utility>
#include <vector>

#include <gtest/gtest.h>

namespace lockstep {
namespace {

class Recording final : public Controller {
 public:
  void send(Command command) override { commands.push_back(std::move(command)); }
  std::vector<Command> commands;
};

TEST(Dispatcher, FailsCallsOnAPermanentVerdictAndServesAgainAfterARestart) {
  Recording controller;
  Dispatcher dispatcher(controller, 4);
  dispatcher.handle(JobReady{});
  dispatcher.handle(VerdictChanged{Verdict{.kind = VerdictKind::Slow}});
  {
    Call call(dispatcher, Work{{Prompt{}}}, [] { return false; });
    dispatcher.handle(VerdictChanged{Verdict{.kind = VerdictKind::Exited}, true});
    EXPECT_THROW(call.next(), ApiError);
  }
  EXPECT_TRUE(std::holds_alternative<CancelRequest>(controller.commands.back())) << "A restart must not carry it on.";
  EXPECT_EQ(dispatcher.health().state, Health::State::Failed);
  dispatcher.handle(JobRestarting{});
  EXPECT_EQ(dispatcher.health().state, Health::State::Loading);
  dispatcher.handle(JobReady{});
  EXPECT_EQ(dispatcher.health().state, Health::State::Ready);
}

}  // namespace
}  // namespace lockstep
