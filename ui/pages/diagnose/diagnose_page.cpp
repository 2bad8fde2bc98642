#include "ui/pages/diagnose/diagnose_page.h"

#include <QComboBox>
#include <QGridLayout>
#include <QHeaderView>
#include <QMenu>
#include <QPushButton>
#include <QSplitter>
#include <QStackedLayout>

#include "engine/diagnosis/incidents/incident.h"
#include "ui/pages/job_commands.h"
#include "ui/state/session.h"
#include "ui/state/text.h"
#include "ui/widgets/charts/legend.h"
#include "ui/widgets/charts/rank_views.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/dialogs.h"
#include "ui/widgets/field_form.h"
#include "ui/widgets/interruption.h"
#include "ui/widgets/login_questions.h"
#include "ui/widgets/painted_cell.h"
#include "ui/widgets/painting.h"
#include "ui/widgets/text/evidence_view.h"

namespace lockstep::ui {
namespace {

constexpr int kPaceMilliseconds = 250;

void paint_passage(QPainter& painter, const QRectF& cell, Passage passage) {
  if (passage == Passage::NotInvolved) return;
  const Status status = passage_status(passage);
  const bool odd = status.tone == Tone::Bad;
  const QRectF box = cell.adjusted(2 - kCellPadding, 2, kCellPadding - 2, -2);
  paint_rounded(painter, box, 5,
                odd ? color(Tone::Bad) : tint(status.tone, status.tone == Tone::Warning ? 0.2F : 0.09F));
  paint_icon(painter, {box.center().x() - (kIconSize / 2.0), band(box, kIconSize).top(), kIconSize, kIconSize},
             status.icon, odd ? surface_color() : color(status.tone));
}

}  // namespace

DiagnosePage::DiagnosePage(Session& session, const Menus& menus, const JobCommands& commands)
    : session_(session),
      incidents_(session),
      audit_(session),
      cases_(make_combo_box()),
      audit_notice_(new Notice),
      end_audit_(make_button(QString())),
      group_table_(make_table(&groups_, "Ranks by position")),
      grid_table_(make_table(&grid_, "Ranks by collective")),
      evidence_(new EvidenceView),
      content_or_hint_(new QStackedLayout) {
  add_commands(menus.diagnose);
  QSplitter* tables = make_splitter("diagnose rows", Qt::Vertical, {{make_groups_card(), 1}, {make_grid_card(), 1}});
  content_ = make_splitter("diagnose columns", Qt::Horizontal, {{tables, 68}, {make_evidence_card(commands), 32}});
  auto* hint = new Placeholder(Icon::Search, "Nothing to diagnose",
                               "When a rank stalls, exits or diverges, this page shows which, where and why.\n"
                               "Launch a model and try the Drill menu, or look at an earlier incident.");
  hint->add_button(make_button(open_));
  auto* empty = new Card({});
  empty->body()->addWidget(hint, 1);
  content_or_hint_->addWidget(empty);
  content_or_hint_->addWidget(content_);
  audit_notice_->setObjectName("audit");
  audit_notice_->header()->addWidget(end_audit_);
  auto* layout = new QVBoxLayout(this);
  layout->setContentsMargins({});
  layout->setSpacing(10);
  layout->addWidget(audit_notice_);
  layout->addLayout(content_or_hint_, 1);

  auto* questions =
      new LoginQuestions(this, session.secrets, [this](Command command) { audit_.send(std::move(command)); });
  connect(&audit_, &Audit::received, questions, &LoginQuestions::handle);
  connect(&audit_, &Audit::changed, questions, &LoginQuestions::withdraw);
  connect(&audit_, &Audit::changed, this, &DiagnosePage::show_audit);
  connect(&audit_, &Audit::found_fault, &incidents_, &IncidentList::open);
  connect(end_audit_, &QPushButton::clicked, this,
          [this] { audit_.running() ? audit_.cancel() : audit_notice_->set_status({}); });
  pace_.setSingleShot(true);
  pace_.setInterval(kPaceMilliseconds);
  connect(&pace_, &QTimer::timeout, this, &DiagnosePage::refresh);
  connect(&session.job, &Job::changed, this, [this] {
    if (!pace_.isActive()) pace_.start();
  });
  connect(&session.selection, &Selection::changed, this, &DiagnosePage::refresh);
  connect(&session.conversation, &Conversation::turns_changed, this, &DiagnosePage::refresh);
  connect(&incidents_, &IncidentList::cases_changed, this, &DiagnosePage::list_cases);
  connect(cases_, &QComboBox::activated, this, [this](int row) {
    incidents_.show(row == 0 ? std::nullopt : std::optional(incidents_.cases().size() - row));
  });
  list_cases();
}

// The views refer to this page's models.
DiagnosePage::~DiagnosePage() { delete content_; }

void DiagnosePage::add_commands(QMenu& menu) {
  const auto save_as = [this](const char* title, const char* name,
                              void (IncidentList::*save)(const JobState&, const QString&)) {
    return [this, title, name, save] {
      pick_path(this, title, PathKind::FileToSave, name,
                [this, save, job = incidents_.shown()](const QString& path) { (incidents_.*save)(job, path); });
    };
  };
  copy_ = menu.addAction("&Copy report", QKeySequence("Ctrl+Shift+C"), this,
                         [this] { incidents_.copy_report(incidents_.shown()); });
  save_ = menu.addAction("&Save incident…", this,
                         save_as("Save incident", "lockstep.incident.json", &IncidentList::save_incident));
  trace_ = menu.addAction("Save &trace…", this,
                          save_as("Save a trace for Perfetto", "trace.json", &IncidentList::save_trace));
  open_ = menu.addAction("&Open incident…", QKeySequence("Ctrl+I"), this, [this] {
    const std::filesystem::path folder = session_.given.faults.incident_folder.value_or(default_incident_folder());
    pick_path(this, "Open incident", PathKind::FileToOpen, to_qt((folder / "").native()),
              [this](const QString& path) { incidents_.open(path); });
  });
  menu.addSeparator();
  start_audit_ = menu.addAction("&Audit the last prompt…", this, [this] {
    Q_EMIT session_.page_wanted(Page::Diagnose);
    if (!session_.job.state().active()) return audit_.start();
    ask(this, "Stop the job and audit it?",
        with_affected("The audit replays the last prompt on other splits and compares every rank's results. It "
                      "launches the model at least twice, on the same devices.",
                      session_.job),
        {{"Stop and audit", [this] { audit_.start(); }}, {"Cancel"}});
  });
  start_audit_->setIconText("Audit…");
}

Card* DiagnosePage::make_groups_card() {
  int column = 0;
  for (const char* sample :
       {"0–1, 3–17", "Communicating      ", "Step 8,888 · layer 88, attention output", "before all-gather 888,888"}) {
    group_table_->setColumnWidth(column++, text_width(sample) + 22);
  }
  group_table_->horizontalHeader()->setMinimumSectionSize(1);
  group_table_->setColumnWidth(GroupModel::TimeColumn, 1);
  paint_status_column(group_table_, GroupModel::StatusColumn,
                      [this](const QModelIndex& index) { return groups_.row(index).status; });
  const auto select = [this](const QModelIndex& index) { session_.selection.select(groups_.row(index).ranks.front()); };
  connect(group_table_, &QTableView::clicked, this, select);
  connect(group_table_, &QTableView::activated, this, select);
  cases_->setAccessibleName("Case");
  cases_->setSizePolicy(QSizePolicy::Fixed, QSizePolicy::Fixed);
  cases_->setFixedWidth(text_width("88:88:88 · Rank 88 has mismatched a collective"));
  auto* card = new Card("Where the ranks stand");
  card->set_subtitle("Least advanced first");
  card->header()->addWidget(cases_);
  card->body()->addWidget(group_table_, 1);
  return card;
}

Card* DiagnosePage::make_grid_card() {
  grid_table_->verticalHeader()->show();
  grid_table_->verticalHeader()->setHighlightSections(false);
  grid_table_->verticalHeader()->setSectionResizeMode(QHeaderView::Fixed);
  grid_table_->verticalHeader()->setDefaultSectionSize(fontMetrics().height() + 12);
  grid_table_->horizontalHeader()->setStretchLastSection(false);
  grid_table_->horizontalHeader()->setDefaultAlignment(Qt::AlignCenter);
  grid_table_->horizontalHeader()->setMinimumSectionSize(text_width("888,888") + 8);
  grid_table_->horizontalHeader()->setSectionResizeMode(QHeaderView::Stretch);
  grid_table_->setItemDelegate(
      new PaintedCell(grid_table_, [this](QPainter& painter, const QRectF& cell, const QModelIndex& index) {
        paint_passage(painter, cell, grid_.passage(index));
      }));
  share_selection(*grid_table_, session_.selection);
  auto* card = new Card("Latest collectives");
  card->set_subtitle("By number. An empty cell belongs to another stage");
  card->body()->addWidget(grid_table_, 1);
  card->body()->addWidget(new Legend([] {
    std::vector<LegendKey> keys;
    for (const Passage passage :
         {Passage::Passed, Passage::Inside, Passage::NotYet, Passage::Missing, Passage::Differs, Passage::Unknown}) {
      const Status status = passage_status(passage);
      keys.push_back({status.word, color(status.tone), {}, status.icon});
    }
    return keys;
  }));
  return card;
}

Card* DiagnosePage::make_evidence_card(const JobCommands& commands) {
  auto* buttons = new QGridLayout;
  buttons->setSpacing(6);
  for (QAction* action : {copy_, save_, trace_, open_, commands.restart, start_audit_}) {
    QPushButton* button = make_button(action);
    if (action == copy_) confirm_copying(button);
    buttons->addWidget(button, buttons->count() / 2, buttons->count() % 2);
  }
  auto* card = new Card({});
  card->body()->addWidget(evidence_, 1);
  card->body()->addLayout(buttons);

  return card;
}

void DiagnosePage::list_cases() {
  const std::deque<Case>& cases = incidents_.cases();
  cases_->clear();
  cases_->addItem("Now");
  for (const Case& past : cases) cases_->insertItem(1, past.title);
  cases_->setCurrentIndex(static_cast<int>(cases.size() - incidents_.shown_case().value_or(cases.size())));
  refresh();
}

void DiagnosePage::show_audit() {
  audit_notice_->set_status(audit_.status());
  end_audit_->setText(audit_.running() ? "Cancel audit" : "Dismiss");
  refresh();
}

void DiagnosePage::showEvent(QShowEvent* event) {
  QWidget::showEvent(event);
  refresh();
}

void DiagnosePage::refresh() {
  const JobState& job = incidents_.shown();
  for (QAction* action : {copy_, save_}) set_obstacle(action, job.verdict && job.plan ? "" : "There is no verdict.");
  set_obstacle(trace_, job.plan ? "" : "No job has been launched.");
  set_obstacle(start_audit_, audit_.obstacle());
  if (!isVisible()) return;
  content_or_hint_->setCurrentIndex(job.ranks.empty() && incidents_.cases().empty() ? 0 : 1);
  groups_.show(job);
  grid_.show(job);
  evidence_->show_job(job, session_.selection.rank(), incidents_.shown_case() ? nullptr : &session_.log);
  if (const QModelIndex odd = grid_.odd_cell(); std::exchange(odd_cell_, odd) != odd)
    grid_table_->scrollTo(odd, QAbstractItemView::PositionAtCenter);
}

}  // namespace lockstep::ui
