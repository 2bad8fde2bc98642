#pragma once

#include <vector>

#include "tests/ui/driver.h"

namespace lockstep::test {

inline constexpr int64_t kMebibyte = int64_t{1} << 20;

/// Two ranks on each of node-a and node-b, a stage of 6 layers on each host.
JobPlan two_host_plan(DeviceKind device = DeviceKind::Cpu);

/// A rank in step 57 that has neither entered nor left all-gather 1,842, at the MLP output of layer 2.
RankStatus running_rank(int rank);

/// Rank 2 holds up the others.
Verdict stall_verdict();

/// The test's end of a controller that does nothing by itself.
class Script {
 public:
  /// Every command of that kind so far.
  template <typename Kind>
  std::vector<Kind> sent() const {
    std::vector<Kind> found;
    for (const Command& command : commands_) {
      if (const auto* match = std::get_if<Kind>(&command)) found.push_back(*match);
    }
    return found;
  }

  /// Queues the event, as the controller's thread would.
  void post(Event event) const { sink_(std::move(event)); }

 protected:
  ui::ControllerFactory factory();

 private:
  EventSink sink_;
  std::vector<Command> commands_;
};

class ScriptedConsole : public Script, public Driver {
 public:
  explicit ScriptedConsole(const JobOptions& given = {}) : Driver(factory(), given) {}

  /// Returns once the window has handled the event.
  void play(Event event);

  /// Presses Launch, and takes the job all the way to the playground.
  void launch(RankReady model = {.has_tokenizer = true, .has_chat_template = true}, JobPlan plan = two_host_plan());

  RequestId last_request() const { return sent<Request>().back().id; }
};

}  // namespace lockstep::test
