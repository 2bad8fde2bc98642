#pragma once

#include <functional>
#include <memory>

class QApplication;
class QObject;
class QString;

namespace lockstep {

/// Connects to the display, under the name of the desktop entry. Where Qt would abort for want of one, this says why
/// and ends the program as for any environment error. `program_name` must outlive the application.
std::unique_ptr<QApplication> join_desktop(char*& program_name);

/// Shows a notification, if the desktop has a service for them. It may wait for the session bus.
void notify_desktop(const QString& title, const QString& text);

/// Calls `handler` from the event loop after each SIGINT, SIGTERM or SIGHUP, for as long as `owner` lives.
void on_termination(QObject& owner, std::function<void()> handler);

}  // namespace lockstep
