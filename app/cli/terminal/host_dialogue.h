#pragma once

#include "engine/job/controller.h"

namespace lockstep::cli {

/// Shows the hosts' progress and warnings at the terminal, and puts their questions to the user. Other events pass.
void attend_to_hosts(const Event& event, Controller& controller);

}  // namespace lockstep::cli
