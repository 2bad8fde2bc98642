#include "app/console/desktop.h"

#include <QDBusConnection>
#include <QDBusMessage>
#include <QSocketNotifier>
#include <csignal>

#include <sys/eventfd.h>

#include "engine/base/error.h"
#include "engine/base/files.h"

namespace lockstep {
namespace {

/// Open for the life of the process, since a signal may come at any time.
int termination_event() {
  static const int event = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  return event;
}

void note_termination(int /*signal*/) {
  const int interrupted_errno = errno;
  ::eventfd_write(termination_event(), 1);
  errno = interrupted_errno;
}

}  // namespace

void require_display() {
  for (const char* name : {"DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"}) {
    if (environment_variable(name)) return;
  }
  throw environment_error("There is no display to open the window on. In a terminal, use `lockstep generate`.");
}

void notify_desktop(const QString& title, const QString& text) {
  if (!environment_variable("DBUS_SESSION_BUS_ADDRESS")) return;  // Otherwise libdbus would start a bus of its own.
  constexpr int kDesktopsOwnTimeout = -1;
  QDBusMessage call = QDBusMessage::createMethodCall("org.freedesktop.Notifications", "/org/freedesktop/Notifications",
                                                     "org.freedesktop.Notifications", "Notify");
  // The text may be read as markup.
  call << QString("Lockstep") << 0U << QString("dialog-warning") << title << text.toHtmlEscaped() << QStringList()
       << QVariantMap() << kDesktopsOwnTimeout;
  QDBusConnection::sessionBus().send(call);
}

void on_termination(QObject& owner, std::function<void()> handler) {
  if (termination_event() < 0) throw system_error("Cannot watch for signals");
  const auto* notifier = new QSocketNotifier(termination_event(), QSocketNotifier::Read, &owner);
  QObject::connect(notifier, &QSocketNotifier::activated, &owner, [handler = std::move(handler)] {
    eventfd_t count = 0;
    if (::eventfd_read(termination_event(), &count) == 0) handler();
  });
  struct sigaction action{};
  action.sa_handler = note_termination;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) ::sigaction(signal, &action, nullptr);
}

}  // namespace lockstep
