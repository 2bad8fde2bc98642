#include "ui/pages/cluster/cluster_page.h"

#include <QBoxLayout>
#include <QHeaderView>
#include <QMenu>
#include <QPushButton>
#include <QSplitter>
#include <QStackedLayout>
#include <algorithm>

#include "ui/pages/cluster/host_card.h"
#include "ui/pages/cluster/hostfile_card.h"
#include "ui/state/cluster/hostfile_edits.h"
#include "ui/state/session.h"
#include "ui/widgets/charts/rank_views.h"
#include "ui/widgets/login_questions.h"
#include "ui/widgets/painted_cell.h"
#include "ui/widgets/text/hostfile_editor.h"

namespace lockstep::ui {

ClusterPage::ClusterPage(Session& session, const Menus& menus, std::function<JobOptions()> job_options)
    : session_(session),
      job_options_(std::move(job_options)),
      text_(new HostfileCard(session, menus.file)),
      host_(new HostCard(session.cluster)),
      table_(make_table(&session.cluster, "Hosts of the hostfile")),
      table_or_hint_(new QStackedLayout) {
  add_commands(menus.cluster);
  hosts_card_ = make_hosts_card();
  host_->header()->addStrut(text_->header()->sizeHint().height());
  QSplitter* lower = make_splitter("cluster columns", Qt::Horizontal, {{text_, 1}, {host_, 1}});
  setLayout(row_of({make_splitter("cluster rows", Qt::Vertical, {{hosts_card_, 2}, {lower, 3}})}));
  setFocusProxy(&text_->editor());
  new LoginQuestions(this, session.cluster.query());

  connect(&session.cluster, &Cluster::changed, this, &ClusterPage::refresh);
  connect(&session.cluster, &Cluster::edit_refused, this,
          [this](const QString& why) { text_->report("The host is unchanged", why); });
  connect(&session.selection, &Selection::changed, this, &ClusterPage::follow_selection);
  connect(&session.hostfile, &HostfileDocument::synchronized, this, [this] {
    survey_due_ = true;
    QMetaObject::invokeMethod(this, &ClusterPage::survey_if_due, Qt::QueuedConnection);
  });
  connect(table_->selectionModel(), &QItemSelectionModel::currentRowChanged, this, &ClusterPage::refresh);
  connect(&text_->editor(), &QPlainTextEdit::cursorPositionChanged, this, [this] {
    const std::vector<ClusterRow>& rows = session_.cluster.rows();
    const int line = text_->editor().textCursor().blockNumber() + 1;
    const auto row = std::ranges::find(rows, line, [](const ClusterRow& host) { return host.host.line; });
    if (text_->editor().hasFocus() && row != rows.end()) table_->selectRow(static_cast<int>(row - rows.begin()));
  });
  refresh();
}

void ClusterPage::add_commands(QMenu& menu) {
  const auto probe = [this](LaunchGoal goal) {
    return [this, goal] {
      Q_EMIT session_.page_wanted(Page::Cluster);
      text_->save([this, goal] {
        survey_due_ = false;
        session_.cluster.probe(job_options_(), goal);
      });
    };
  };
  add_ = menu.addAction("&Add host", QKeySequence("Ctrl+Shift+N"), this, &ClusterPage::add_host);
  remove_ = menu.addAction("Re&move host", this, &ClusterPage::remove_host);
  QTextDocument* text = &session_.hostfile.text();
  QAction* undo = menu.addAction("&Undo hostfile edit", QKeySequence::Undo, text, qOverload<>(&QTextDocument::undo));
  QAction* redo = menu.addAction("Re&do hostfile edit", QKeySequence::Redo, text, qOverload<>(&QTextDocument::redo));
  for (QAction* action : {undo, redo}) {
    action->setShortcutContext(Qt::WidgetWithChildrenShortcut);
    action->setEnabled(false);
    addAction(action);
  }
  connect(text, &QTextDocument::undoAvailable, undo, &QAction::setEnabled);
  connect(text, &QTextDocument::redoAvailable, redo, &QAction::setEnabled);
  menu.addSeparator();
  survey_ = menu.addAction("&Refresh hosts", QKeySequence("F5"), this, probe(LaunchGoal::Survey));
  check_ = menu.addAction("&Test connections", QKeySequence("Ctrl+T"), this, probe(LaunchGoal::Check));
  remove_->setIconText("Remove");
  survey_->setIconText("Refresh");
}

Card* ClusterPage::make_hosts_card() {
  const std::initializer_list<const char*> samples{
      "a-long-host.example",         "default  ",   "default", "every GPU", "Failed: libraries        ",
      "8 × NVIDIA GeForce RTX 4090", "Free memory", "Version"};
  int column = 0;
  for (const char* sample : samples) table_->setColumnWidth(column++, text_width(sample) + 26);
  allow_cell_edits(*table_);
  paint_status_column(table_, Cluster::StatusColumn,
                      [this](const QModelIndex& index) { return session_.cluster.row(index).findings.status; });
  table_or_hint_->addWidget(new Placeholder(Icon::Hosts, "No hosts yet",
                                            "Add them here, type them below, or open a hostfile. They need only SSH.\n"
                                            "To run on this computer alone, you need none."));
  table_or_hint_->addWidget(table_);
  auto* card = new Card("Hosts");
  for (QAction* action : {add_, remove_, survey_, check_}) card->header()->addWidget(make_button(action));

  card->body()->addLayout(table_or_hint_, 1);
  return card;
}

void ClusterPage::add_host() {
  Q_EMIT session_.page_wanted(Page::Cluster);
  session_.hostfile.edit(with_new_host(session_.hostfile.text().toPlainText()));
  const QModelIndex name = session_.cluster.index(session_.cluster.rowCount() - 1, Cluster::NameColumn);
  table_->setFocus();
  table_->setCurrentIndex(name);
  if (name.isValid()) table_->edit(name);
}

void ClusterPage::remove_host() {
  Q_EMIT session_.page_wanted(Page::Cluster);
  try {
    session_.hostfile.edit(without_host(session_.hostfile.text().toPlainText(), table_->currentIndex().row()));
  } catch (const Error& error) {
    text_->report("The host is unchanged", error.what());
  }
}

void ClusterPage::showEvent(QShowEvent* event) {
  QWidget::showEvent(event);
  survey_if_due();
}

void ClusterPage::survey_if_due() {
  const bool launching = session_.job.state().phase == JobPhase::Launching;
  if (!isVisible() || launching || session_.hostfile.modified() || !survey_->isEnabled()) return;
  if (std::exchange(survey_due_, false) && !session_.cluster.needs_consent())
    session_.cluster.probe(job_options_(), LaunchGoal::Survey);
}

void ClusterPage::follow_selection() {
  const std::optional<int> rank = session_.selection.rank();
  if (!rank || *rank >= session_.ranks.rowCount()) return;
  const std::vector<ClusterRow>& rows = session_.cluster.rows();
  const auto row = std::ranges::find(rows, session_.ranks.rows()[*rank].plan.host,
                                     [](const ClusterRow& host) { return host.host.name; });
  if (row != rows.end()) table_->selectRow(static_cast<int>(row - rows.begin()));
}

void ClusterPage::refresh() {
  const Cluster& cluster = session_.cluster;
  const bool empty = cluster.rows().empty();
  const QModelIndex current = table_->currentIndex();
  table_or_hint_->setCurrentIndex(empty ? 0 : 1);
  hosts_card_->set_subtitle(empty ? QString() : cluster.summary());
  host_->show_host(empty ? nullptr : &cluster.rows().at(current.isValid() ? current.row() : 0));
  set_obstacle(remove_, current.isValid() ? "" : "Select a host first.");
  for (QAction* action : {survey_, check_}) set_obstacle(action, session_.hostfile.obstacle());
}

}  // namespace lockstep::ui
