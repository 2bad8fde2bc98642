#pragma once

#include <functional>

class QObject;

namespace lockstep {

/// Without a display Qt aborts. This gives an environment error instead.
void require_display();

/// Calls `handler` from the event loop after each SIGINT, SIGTERM or SIGHUP, for as long as `owner` lives.
void on_termination(QObject& owner, std::function<void()> handler);

}  // namespace lockstep
