#pragma once

#include <QMainWindow>
#include <memory>
#include <optional>

#include "ui/state/job/services.h"
#include "ui/state/page.h"
#include "ui/state/status.h"

class QActionGroup;
class QPushButton;
class QStackedWidget;
class QVBoxLayout;

namespace lockstep::ui {

class ClusterPage;
class DiagnosePage;
class HelpCommands;
class LaunchPage;
class Session;
class StatusLine;
struct JobCommands;
struct Menus;

/// What the command line asks of the window.
struct Start {
  JobOptions job;  ///< Fills the launch form, and its hostfile is opened.
  bool launch = false;
  std::optional<QString> prompt;    ///< Sent once a job is ready.
  std::optional<QString> incident;  ///< A file to open.
};

/// The console: a rail of pages, under the job's state and its verdict.
class MainWindow : public QMainWindow {
 public:
  MainWindow(Services services, const Start& start);
  ~MainWindow() override;

  Session& session() const { return *session_; }

  /// Closes, asking nothing. A job is ended first, unless it is detached.
  void shut_down();

 protected:
  void changeEvent(QEvent* event) override;
  void closeEvent(QCloseEvent* event) override;

 private:
  void make_pages(const Menus& menus, const Start& start);
  void add_page(QWidget* page, const QString& name, Icon icon);
  QWidget* make_frame();
  QWidget* make_message_bar();
  void show_page(Page page);
  bool shows(Page page) const;
  void ask_about_job();
  void close_when_free(bool detach);
  void follow_event(const Event& event);
  void refresh();

  std::unique_ptr<Session> session_;
  bool closing_ = false;  ///< Nothing is left to ask; the window closes when it has no job.
  QStackedWidget* pages_ = nullptr;
  QActionGroup* page_actions_ = nullptr;
  QVBoxLayout* rail_ = nullptr;
  StatusLine* status_ = nullptr;
  JobCommands* commands_ = nullptr;
  HelpCommands* help_ = nullptr;
  ClusterPage* cluster_ = nullptr;
  LaunchPage* launch_ = nullptr;
  DiagnosePage* diagnose_ = nullptr;
  QAction* deselect_ = nullptr;
  QPushButton* selection_chip_ = nullptr;
  QPushButton* launch_button_ = nullptr;
  QPushButton* stop_button_ = nullptr;
};

}  // namespace lockstep::ui
