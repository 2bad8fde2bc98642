#pragma once

#include <QMainWindow>

#include "ui/models/job.h"
#include "ui/models/rank_model.h"

class QActionGroup;
class QPushButton;
class QStackedWidget;
class QVBoxLayout;

namespace lockstep::ui {

class ClusterPage;
class LaunchPage;
class PlaygroundPage;
class StatusLine;

/// The console: a rail of pages, under the job's state and its verdict. Call apply_theme() before making one.
class MainWindow : public QMainWindow {
 public:
  /// `given` fills the launch form, and its hostfile is opened.
  MainWindow(const ControllerFactory& make_controller, const JobOptions& given);
  ~MainWindow() override;

  /// As if the user had pressed Launch.
  void launch();
  void send_when_ready(const QString& prompt);

  /// Ends the job and then closes, asking nothing.
  void shut_down();

 protected:
  void closeEvent(QCloseEvent* event) override;

 private:
  void make_pages(const JobOptions& given);
  void add_page(QWidget* page, const QString& name, Icon icon, QMenu& menu);
  void add_job_commands(QMenu& menu);
  QWidget* make_frame();
  void show_page(QWidget* page);
  void close_when_stopped();
  void follow_event(const Event& event);
  void refresh();

  Job job_;
  RankModel ranks_;
  bool closing_ = false;  ///< Nothing is left to ask; the window closes when the job has ended.
  QStackedWidget* pages_;
  QActionGroup* page_actions_;
  QVBoxLayout* rail_;
  StatusLine* status_;
  ClusterPage* cluster_ = nullptr;
  LaunchPage* launch_ = nullptr;
  PlaygroundPage* playground_ = nullptr;
  QAction* stop_ = nullptr;
  QAction* restart_ = nullptr;
  QAction* copy_report_ = nullptr;
  QPushButton* launch_button_ = nullptr;
  QPushButton* stop_button_ = nullptr;
};

}  // namespace lockstep::ui
