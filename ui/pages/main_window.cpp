#include "ui/pages/main_window.h"

#include <QActionGroup>
#include <QBoxLayout>
#include <QCloseEvent>
#include <QDialog>
#include <QMenuBar>
#include <QPushButton>
#include <QStackedWidget>
#include <QToolButton>

#include "ui/models/text.h"
#include "ui/models/wording.h"
#include "ui/pages/cluster_page.h"
#include "ui/pages/launch_page.h"
#include "ui/pages/log_page.h"
#include "ui/pages/playground_page.h"
#include "ui/widgets/painting.h"
#include "ui/widgets/theme.h"
#include "ui/widgets/verdict_banner.h"

namespace lockstep::ui {
namespace {

void add_theme_choices(QMenu& menu) {
  auto* group = new QActionGroup(&menu);
  for (const auto& [name, theme] : {std::pair{"S&ystem theme", Theme::System}, std::pair{"L&ight theme", Theme::Light},
                                    std::pair{"&Dark theme", Theme::Dark}}) {
    QAction* action = group->addAction(menu.addAction(name, &menu, [chosen = theme] { choose_theme(chosen); }));
    action->setCheckable(true);
    action->setChecked(theme == chosen_theme());
  }
}

}  // namespace

MainWindow::MainWindow(const ControllerFactory& make_controller, const JobOptions& given)
    : job_(make_controller, this),
      pages_(new QStackedWidget),
      page_actions_(new QActionGroup(this)),
      rail_(new QVBoxLayout),
      status_(new StatusLine) {
  setWindowTitle("Lockstep");
  setWindowIcon(make_icon(Icon::Exchange, Tone::Accent));
  resize(1280, 720);
  connect(&job_, &Job::changed, this, [this] { ranks_.show(job_.state()); });  // Before the pages, which read it.
  make_pages(given);
  setCentralWidget(make_frame());

  connect(&job_, &Job::changed, this, &MainWindow::refresh);
  connect(&job_, &Job::launched, this, [this] { show_page(launch_); });
  connect(&job_, &Job::received, this, &MainWindow::follow_event);
  connect(cluster_, &ClusterPage::wants_attention, this, [this] { show_page(cluster_); });
  show_page(launch_);
  if (given.hostfile) cluster_->open(to_qt(given.hostfile->native()));
}

// The pages refer to the job and the rank model, so they must go first.
MainWindow::~MainWindow() { delete takeCentralWidget(); }

void MainWindow::make_pages(const JobOptions& given) {
  QMenu& file_menu = *menuBar()->addMenu("&File");
  QMenu& job_menu = *menuBar()->addMenu("&Job");
  QMenu& prompt_menu = *menuBar()->addMenu("&Prompt");
  QMenu& view_menu = *menuBar()->addMenu("&View");
  cluster_ = new ClusterPage(file_menu);
  launch_ = new LaunchPage(job_, ranks_, *cluster_, given, job_menu);
  playground_ = new PlaygroundPage(job_, ranks_, prompt_menu);
  add_page(cluster_, "Cluster", Icon::Hosts, view_menu);
  add_page(launch_, "Launch", Icon::Play, view_menu);
  add_page(playground_, "Playground", Icon::Chat, view_menu);
  add_page(new LogPage(job_), "Log", Icon::Lines, view_menu);

  file_menu.addSeparator();
  file_menu.addAction("&Quit", QKeySequence("Ctrl+Q"), this, &QWidget::close);
  add_job_commands(job_menu);
  view_menu.addSeparator();
  add_theme_choices(view_menu);
}

void MainWindow::add_page(QWidget* page, const QString& name, Icon icon, QMenu& menu) {
  const QKeySequence keys(phrase("Ctrl+{}", pages_->addWidget(page) + 1));
  QAction* action = menu.addAction(make_icon(icon), name, keys, this, [this, page] { show_page(page); });
  action->setCheckable(true);
  action->setIconVisibleInMenu(false);
  action->setToolTip(keys.toString(QKeySequence::NativeText));
  page_actions_->addAction(action);

  auto* button = new QToolButton;
  button->setDefaultAction(action);
  button->setToolButtonStyle(Qt::ToolButtonTextUnderIcon);
  button->setIconSize({20, 20});
  button->setFixedWidth(fontMetrics().horizontalAdvance("Playground") + 8);
  rail_->addWidget(button);
}

void MainWindow::add_job_commands(QMenu& menu) {
  stop_ = menu.addAction("&Stop", QKeySequence("Ctrl+."), &job_, &Job::stop);
  restart_ = menu.addAction("&Restart", QKeySequence("Ctrl+Shift+R"), &job_, &Job::restart);
  menu.addSeparator();
  copy_report_ =
      menu.addAction("&Copy verdict report", QKeySequence("Ctrl+Shift+C"), this, [this] { copy_verdict_report(job_); });
}

QWidget* MainWindow::make_frame() {
  auto* rail = new QFrame;
  rail->setObjectName("rail");
  rail->setLayout(rail_);
  rail_->setContentsMargins(6, 10, 6, 10);
  rail_->setSpacing(4);
  rail_->addStretch();

  status_->setObjectName("job status");
  launch_button_ = make_button(launch_->launch_action(), "primary");
  stop_button_ = make_button(stop_);
  auto* header = new QHBoxLayout;
  header->setContentsMargins(4, 0, 0, 0);
  header->addStrut(stop_button_->sizeHint().height());
  header->addWidget(status_, 1);
  header->addWidget(launch_button_);
  header->addWidget(stop_button_);

  auto* content = new QVBoxLayout;
  content->setContentsMargins(14, 10, 14, 14);
  content->setSpacing(10);
  content->addLayout(header);
  content->addWidget(new VerdictBanner(job_));
  content->addWidget(pages_, 1);

  auto* frame = new QWidget;
  auto* layout = new QHBoxLayout(frame);
  layout->setContentsMargins({});
  layout->setSpacing(0);
  layout->addWidget(rail);
  layout->addLayout(content, 1);
  return frame;
}

void MainWindow::launch() { launch_->launch_action()->trigger(); }

void MainWindow::send_when_ready(const QString& prompt) { playground_->send_when_ready(prompt); }

void MainWindow::show_page(QWidget* page) {
  pages_->setCurrentWidget(page);
  page_actions_->actions().at(pages_->currentIndex())->setChecked(true);
  page->setFocus();
  refresh();
}

void MainWindow::follow_event(const Event& event) {
  if (std::holds_alternative<JobReady>(event) && pages_->currentWidget() == launch_) show_page(playground_);
  if (const auto* end = std::get_if<JobEnded>(&event); end != nullptr && end->failure) show_page(launch_);
}

void MainWindow::refresh() {
  const JobState& job = job_.state();
  status_->set_status(job_status(job));
  stop_->setText(job.phase == JobPhase::Launching ? "&Cancel launch" : "&Stop job");
  set_obstacle(stop_, job.active() ? "" : "No job is running.");
  set_obstacle(restart_, job.phase == JobPhase::None ? "No job has been launched." : "");
  set_obstacle(copy_report_, job.verdict ? "" : "There is no verdict.");
  stop_button_->setHidden(!job.active() || job.verdict);  // The banner has its own.
  launch_button_->setHidden(job.active() || pages_->currentWidget() == launch_);
  if (closing_ && !job.active()) QMetaObject::invokeMethod(this, &QWidget::close, Qt::QueuedConnection);
}

void MainWindow::closeEvent(QCloseEvent* event) {
  const bool running = job_.state().active();
  event->setAccepted(!running && (closing_ || !cluster_->modified()));
  if (event->isAccepted() || closing_) return;
  cluster_->settle_changes([this] {
    if (!job_.state().active()) {
      close_when_stopped();
      return;
    }
    ask(this, "Stop the job and quit?", "Quitting ends its ranks on every host.",
        {{"Stop and quit", [this] { close_when_stopped(); }}, {"Keep running"}});
  });
}

void MainWindow::shut_down() {
  if (!closing_) cluster_->rescue_changes();
  for (QDialog* dialog : findChildren<QDialog*>()) dialog->hide();
  close_when_stopped();
}

void MainWindow::close_when_stopped() {
  closing_ = true;
  setEnabled(false);
  job_.stop();
  refresh();
}

}  // namespace lockstep::ui
