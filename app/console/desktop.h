#pragma once

#include <functional>

class QObject;
class QString;

namespace lockstep {

/// Without a display Qt aborts. This gives an environment error instead.
void require_display();

/// Shows a notification, if the desktop has a service for them. It may wait for the session bus.
void notify_desktop(const QString& title, const QString& text);

/// Calls `handler` from the event loop after each SIGINT, SIGTERM or SIGHUP, for as long as `owner` lives.
void on_termination(QObject& owner, std::function<void()> handler);

}  // namespace lockstep
