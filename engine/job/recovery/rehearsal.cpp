#include "engine/job/recovery/rehearsal.h"

#include <algorithm>
#include <utility>

#include "engine/base/overloaded.h"

namespace lockstep {

Rehearsal::Rehearsal(const ControllerFactory& make_controller, LaunchJob order, std::vector<AvoidedDevice> devices,
                     std::function<void(JobEnded)> ended)
    : devices_(std::move(devices)) {
  controller_ = make_controller([this, ended = std::move(ended)](Event event) {
    std::visit(Overloaded{[&](HostKeyQuestion& asked) { questioner_->send(AnswerHostKey{asked.key.host}); },
                          [&](SecretQuestion& asked) { questioner_->send(AnswerSecret{asked.prompt.host}); },
                          [&](JobEnded& end) { ended(std::move(end)); }, [](auto& /*progress*/) {}},
               event);
  });
  questioner_ = controller_.get();
  order.goal = LaunchGoal::Rehearse;
  std::erase_if(order.options.avoided,
                [&](const AvoidedDevice& avoided) { return std::ranges::find(devices_, avoided) != devices_.end(); });
  controller_->send(std::move(order));
}

}  // namespace lockstep
