#include "app/console/desktop.h"

#include <QApplication>
#include <QDBusConnection>
#include <QDBusMessage>
#include <QSocketNotifier>
#include <csignal>

#include <sys/eventfd.h>
#include <unistd.h>

#include "engine/base/error.h"
#include "engine/os/files.h"

namespace lockstep {
namespace {

constexpr const char* kApplicationId = "org.lockstep.Console";
constexpr const char* kWithoutDisplay = "In a terminal, use `lockstep generate`.";

void report_while_connecting(QtMsgType type, const QMessageLogContext& /*context*/, const QString& message) {
  if (type != QtFatalMsg) return void(write_all(STDERR_FILENO, message.toStdString() + "\n"));
  write_all(STDERR_FILENO, fmt::format("lockstep-console: The display cannot be opened. Check DISPLAY, and that Qt's "
                                       "platform plug-ins (qt6-qpa-plugins) are installed. {}\n",
                                       kWithoutDisplay));
  ::_exit(static_cast<int>(ErrorKind::Environment));
}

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

std::unique_ptr<QApplication> join_desktop(char*& program_name) {
  if (!environment_variable("DISPLAY") && !environment_variable("WAYLAND_DISPLAY") &&
      !environment_variable("QT_QPA_PLATFORM")) {
    throw environment_error("There is no display to open the window on. {}", kWithoutDisplay);
  }
  QApplication::setApplicationName(kApplicationId);  // X11's window class.
  QApplication::setDesktopFileName(kApplicationId);  // Wayland's application id.
  static int argument_count = 1;  // Every argument is ours, even a prompt that looks like one of Qt's options.
  const QtMessageHandler usual = qInstallMessageHandler(report_while_connecting);
  auto application = std::make_unique<QApplication>(argument_count, &program_name);
  qInstallMessageHandler(usual);
  return application;
}

void notify_desktop(const QString& title, const QString& text) {
  if (!environment_variable("DBUS_SESSION_BUS_ADDRESS")) return;  // Otherwise libdbus would start a bus of its own.
  constexpr int kDesktopsOwnTimeout = -1;
  QDBusMessage call = QDBusMessage::createMethodCall("org.freedesktop.Notifications", "/org/freedesktop/Notifications",
                                                     "org.freedesktop.Notifications", "Notify");
  // The text may be read as markup.
  call << QString("Lockstep") << 0U << QString(kApplicationId) << title << text.toHtmlEscaped() << QStringList()
       << QVariantMap{{"desktop-entry", kApplicationId}} << kDesktopsOwnTimeout;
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
