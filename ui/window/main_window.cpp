#include "ui/window/main_window.h"

#include <QActionGroup>
#include <QBoxLayout>
#include <QCloseEvent>
#include <QDialog>
#include <QMenuBar>
#include <QPushButton>
#include <QSplitter>
#include <QStackedWidget>
#include <QToolButton>

#include "ui/pages/cluster/cluster_page.h"
#include "ui/pages/cluster/hostfile_card.h"
#include "ui/pages/diagnose/diagnose_page.h"
#include "ui/pages/job_commands.h"
#include "ui/pages/launch/job_form.h"
#include "ui/pages/launch/launch_page.h"
#include "ui/pages/launch/model_browser.h"
#include "ui/pages/monitor/monitor_page.h"
#include "ui/pages/playground/composer.h"
#include "ui/pages/playground/playground_page.h"
#include "ui/pages/serving/serving_cards.h"
#include "ui/pages/welcome/welcome_page.h"
#include "ui/state/fields/job_fields.h"
#include "ui/state/session.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"
#include "ui/widgets/dialogs.h"
#include "ui/widgets/interruption.h"
#include "ui/widgets/login_questions.h"
#include "ui/widgets/painting.h"
#include "ui/window/held_documents.h"
#include "ui/window/help_commands.h"
#include "ui/window/verdict_banner.h"
#include "ui/window/view_commands.h"

namespace lockstep::ui {
namespace {

constexpr const char* kWelcomedKey = "welcomed";

}  // namespace

MainWindow::MainWindow(Services services, const Start& start)
    : session_(std::make_unique<Session>(std::move(services), start.job)) {
  restore_theme(session_->settings);
  setWindowTitle("Lockstep");
  setWindowIcon(QIcon(":/lockstep.png"));
  const auto menu = [this](const char* title) -> QMenu& { return *menuBar()->addMenu(title); };
  const Menus menus{menu("&File"),     menu("&Cluster"), menu("&Job"), menu("&Prompt"),
                    menu("&Diagnose"), menu("D&rill"),   menu("&View")};
  make_pages(menus, start);
  setCentralWidget(make_frame());
  menus.file.addSeparator();
  menus.file.addAction("&Quit", QKeySequence("Ctrl+Q"), this, &QWidget::close);
  menus.view.insertSeparator(menus.view.actions().front());
  menus.view.insertActions(menus.view.actions().front(), page_actions_->actions());
  menus.view.addAction(deselect_);
  menus.view.addSeparator();
  add_theme_commands(menus.view, session_->settings);
  restore_layout(*this, menus.view, session_->settings);
  add_command_palette(*this, menus.view);
  help_ = new HelpCommands(menu("&Help"), this, [this] { return static_cast<Page>(pages_->currentIndex()); });

  Job& job = session_->job;
  auto* questions =
      new LoginQuestions(this, session_->secrets, [&job](Command command) { job.send(std::move(command)); });
  connect(&job, &Job::received, questions, &LoginQuestions::handle);
  connect(&job, &Job::received, this, &MainWindow::follow_event);
  connect(&job, &Job::changed, this, &MainWindow::refresh);
  connect(&job, &Job::launched, this, [this] { show_page(Page::Launch); });
  connect(&session_->selection, &Selection::changed, this, &MainWindow::refresh);
  connect(session_.get(), &Session::page_wanted, this, &MainWindow::show_page);
  const bool is_new =
      !session_->settings.get(kWelcomedKey).toBool() && !start.launch && !start.job.hostfile && !start.incident;
  show_page(is_new ? Page::Welcome : Page::Launch);
  launch_->restore(start.launch);
  if (start.incident) diagnose_->incidents().open(*start.incident);
}

// All that is in the window refers to the session, so it must go first.
MainWindow::~MainWindow() {
  session_->job.disconnect(this);
  qDeleteAll(findChildren<QDialog*>(Qt::FindDirectChildrenOnly));
  delete takeCentralWidget();
  delete commands_;
}

void MainWindow::make_pages(const Menus& menus, const Start& start) {
  Session& session = *session_;
  pages_ = new QStackedWidget;
  page_actions_ = new QActionGroup(this);
  page_actions_->setExclusionPolicy(QActionGroup::ExclusionPolicy::ExclusiveOptional);
  rail_ = new QVBoxLayout;
  const auto probe_options = [this] { return launch_->form().options_for_probes(); };
  commands_ = new JobCommands(session, menus, this, probe_options);
  cluster_ = new ClusterPage(session, menus, probe_options);
  launch_ = new LaunchPage(session, menus, cluster_->hostfile_card(), *commands_);
  auto* playground = new PlaygroundPage(session, menus);
  diagnose_ = new DiagnosePage(session, menus, *commands_);
  if (start.prompt) playground->composer().send_when_ready(*start.prompt);

  // In the order of Page.
  add_page(cluster_, "Cluster", Icon::Hosts);
  add_page(launch_, "Launch", Icon::Play);
  add_page(playground, "Playground", Icon::Chat);
  add_page(new MonitorPage(session, menus), "Monitor", Icon::Chart);
  add_page(diagnose_, "Diagnose", Icon::Search);
  menus.job.addSeparator();
  add_page(make_splitter("serve", Qt::Horizontal,
                         {{make_batch_card(session, menus.job), 11}, {make_api_card(session, menus.job), 9}}),
           "Batch, API", Icon::Plug);
  const auto run_here = [this] {
    launch_->form().run_on_this_computer();
    show_page(Page::Launch);
    launch_->launch_action()->trigger();
  };
  pages_->addWidget(make_welcome_page({job_fields(start.job).value(kModelKey, kStarterModel), run_here,
                                       [this] { cluster_->hostfile_card().open_action()->trigger(); },
                                       [this] { cluster_->add_action()->trigger(); }}));
}

void MainWindow::add_page(QWidget* page, const QString& name, Icon icon) {
  const int index = pages_->addWidget(page);
  QAction* action = page_actions_->addAction(make_icon(icon), name);
  action->setShortcut(QKeySequence(phrase("Ctrl+{}", index + 1)));
  action->setCheckable(true);
  action->setIconVisibleInMenu(false);
  action->setToolTip(action->shortcut().toString(QKeySequence::NativeText));
  connect(action, &QAction::triggered, this, [this, index] { show_page(static_cast<Page>(index)); });

  auto* button = new QToolButton;
  button->setDefaultAction(action);
  button->setToolButtonStyle(Qt::ToolButtonTextUnderIcon);
  button->setIconSize({20, 20});
  button->setFixedWidth(button->fontMetrics().horizontalAdvance("Playground") + 8);
  rail_->addWidget(button);
}

QWidget* MainWindow::make_frame() {
  auto* rail = new QFrame;
  rail->setObjectName("rail");
  rail->setLayout(rail_);
  rail_->setContentsMargins(6, 10, 6, 10);
  rail_->setSpacing(4);
  rail_->addStretch();

  status_ = new StatusLine;
  status_->setObjectName("job status");
  deselect_ = new QAction("&Select no rank", this);
  deselect_->setShortcut(QKeySequence("Ctrl+Shift+A"));
  connect(deselect_, &QAction::triggered, this, [this] { session_->selection.select(std::nullopt); });
  selection_chip_ = make_button(deselect_, "chip");
  launch_button_ = make_button(launch_->launch_action(), "primary");
  stop_button_ = make_button(commands_->stop);
  QHBoxLayout* header = row_of({status_, selection_chip_, launch_button_, stop_button_});
  header->setContentsMargins(4, 0, 0, 0);
  header->addStrut(stop_button_->sizeHint().height());
  header->setStretch(0, 1);

  auto* content = new QVBoxLayout;
  content->setContentsMargins(14, 10, 14, 14);
  content->setSpacing(10);
  content->addLayout(header);
  content->addWidget(new VerdictBanner(*session_, diagnose_->incidents(), *commands_));
  content->addWidget(make_message_bar());
  content->addWidget(pages_, 1);
  // Pages make do with the room that is left, so that no banner can push the window off a small screen.
  pages_->setMinimumSize(fontMetrics().height() * 52, fontMetrics().height() * 22);

  auto* frame = new QWidget;
  QHBoxLayout* layout = row_of({rail});
  layout->setSpacing(0);
  layout->addLayout(content, 1);
  frame->setLayout(layout);
  return frame;
}

QWidget* MainWindow::make_message_bar() {
  auto* bar = new Notice;
  bar->setObjectName("message");
  QPushButton* offer = make_button(QString());
  QPushButton* dismiss = make_button("Dismiss");
  bar->header()->addWidget(offer);
  bar->header()->addWidget(dismiss);
  const auto follow = [this, bar, offer] {
    const Message message = session_->message() != nullptr ? *session_->message() : Message{};
    bar->set_status(message.status);
    offer->setText(message.offer);
    offer->setHidden(message.offer.isEmpty());
  };
  connect(session_.get(), &Session::message_changed, bar, follow);
  connect(dismiss, &QPushButton::clicked, session_.get(), &Session::dismiss_message);
  connect(offer, &QPushButton::clicked, this, [this] {
    const std::function<void()> action = session_->message()->action;
    session_->dismiss_message();
    action();
  });
  // Once the bar has its parent, or it would open as a window.
  QMetaObject::invokeMethod(bar, follow, Qt::QueuedConnection);
  return bar;
}

void MainWindow::show_page(Page page) {
  const int index = static_cast<int>(page);
  pages_->setCurrentIndex(index);
  pages_->currentWidget()->setFocus();
  if (page != Page::Welcome) {
    page_actions_->actions().at(index)->setChecked(true);
    session_->settings.set(kWelcomedKey, true);
  }
  refresh();
}

bool MainWindow::shows(Page page) const { return pages_->currentIndex() == static_cast<int>(page); }

void MainWindow::follow_event(const Event& event) {
  if (std::holds_alternative<JobReady>(event) && shows(Page::Launch)) show_page(Page::Playground);
  if (const auto* end = std::get_if<JobEnded>(&event); end != nullptr && end->failure) show_page(Page::Launch);
}

void MainWindow::refresh() {
  const JobState& job = session_->job.state();
  const std::optional<int> rank = session_->selection.rank();
  status_->set_status(shows(Page::Welcome) ? Status{} : job_status(job));
  deselect_->setIconText(phrase("Rank {} selected  ×", rank.value_or(0)));
  set_obstacle(deselect_, rank ? "" : "No rank is selected.");
  selection_chip_->setHidden(!rank);
  stop_button_->setHidden(!job.active() || job.verdict);  // The banner has its own.
  launch_button_->setHidden(job.active() || shows(Page::Launch) || shows(Page::Welcome));
  if (closing_ && !job.active()) QMetaObject::invokeMethod(this, &QWidget::close, Qt::QueuedConnection);
}

void MainWindow::changeEvent(QEvent* event) {
  QMainWindow::changeEvent(event);
  if (event->type() == QEvent::ActivationChange && isActiveWindow()) session_->hostfile.follow_file();
}

void MainWindow::closeEvent(QCloseEvent* event) {
  finish_cell_edit(*this);
  const bool all_saved = !session_->hostfile.modified() && !holds_documents(*session_);
  event->setAccepted(!session_->job.state().active() && (closing_ || all_saved));
  if (event->isAccepted()) {
    help_->close_manual();
    keep_geometry(*this, session_->settings);
  } else if (!closing_) {
    cluster_->hostfile_card().settle_changes(
        [this] { settle_documents(this, *session_, [this] { ask_about_job(); }); });
  }
}

void MainWindow::ask_about_job() {
  if (!session_->job.state().active()) return close_when_free(false);
  ask(this, "A job is running",
      with_affected("Stop ends its ranks on every host. A detached job runs on, with its API and its batch, until you "
                    "attach to it again or stop it.",
                    session_->job),
      {{"Stop and quit", [this] { close_when_free(false); }},
       {"Detach and quit", [this] { close_when_free(true); }},
       {"Cancel"}});
}

void MainWindow::shut_down() {
  finish_cell_edit(*this);
  if (!closing_) session_->hostfile.rescue_changes();
  for (QDialog* dialog : findChildren<QDialog*>()) dialog->hide();
  close_when_free(session_->job.detached());
}

void MainWindow::close_when_free(bool detach) {
  closing_ = true;
  setEnabled(false);
  detach ? session_->job.detach() : session_->job.stop();
  refresh();
}

}  // namespace lockstep::ui
