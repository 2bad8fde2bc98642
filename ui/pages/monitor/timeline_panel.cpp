#include "ui/pages/monitor/timeline_panel.h"

#include <QBoxLayout>
#include <QHeaderView>
#include <QLabel>
#include <QMenu>
#include <QPushButton>
#include <QSplitter>
#include <algorithm>
#include <utility>

#include "engine/base/units.h"
#include "ui/state/session.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"
#include "ui/widgets/charts/legend.h"
#include "ui/widgets/charts/timeline_view.h"
#include "ui/widgets/painted_cell.h"

namespace lockstep::ui {
namespace {

constexpr int kRedrawMilliseconds = 250;
constexpr size_t kListedSpans = 64;
constexpr double kZoomStep = 1.5;
constexpr double kPanStep = 0.2;

}  // namespace

TimelinePanel::TimelinePanel(Session& session, QMenu& menu)
    : session_(session),
      view_(new TimelineView(timeline_, session.ranks, session.selection, [this] { refresh(); })),
      lanes_card_(new Card("Timeline")),
      table_card_(new Card({})) {
  add_commands(*menu.addMenu("&Timeline"));
  auto* legend = new Legend([] {
    return std::vector<LegendKey>{{"Computing", activity_color(Activity::Computing)},
                                  {"Communicating", activity_color(Activity::Communicating)},
                                  {"Waiting", activity_color(Activity::Waiting), {9, 4}},
                                  {"Idle, or between two reports", border_color(), {9, 2}}};
  });
  lanes_card_->body()->addWidget(view_, 1);
  lanes_card_->body()->addLayout(
      row_of({legend, make_label("W, S zoom · A, D pan · F fits · P pins · Space pauses", "caption")}));

  QTableView* table = make_table(&spans_, "Collectives of the lane");
  table->verticalHeader()->setDefaultSectionSize(fontMetrics().height() + 8);
  table->horizontalHeader()->setDefaultSectionSize(text_width("all-gather 8,888,888") + 40);
  table->setColumnWidth(1, text_width("Step 88,888 · layer 88, attention output") + 40);
  connect(table, &QTableView::activated, this, [this](const QModelIndex& index) {
    view_->choose(Span(spans_.row(index)));
    view_->fit();
  });
  table_card_->body()->addWidget(table, 1);
  setLayout(row_of({make_splitter("timeline", Qt::Vertical, {{lanes_card_, 3}, {table_card_, 2}})}));
  setFocusProxy(view_);

  pace_.setSingleShot(true);
  pace_.setInterval(kRedrawMilliseconds);
  connect(&pace_, &QTimer::timeout, this, &TimelinePanel::refresh);
  connect(&session.job, &Job::received, this, &TimelinePanel::follow);
  connect(&session.selection, &Selection::changed, this, &TimelinePanel::refresh);
}

// The views refer to this panel's models.
TimelinePanel::~TimelinePanel() {
  delete lanes_card_;
  delete table_card_;
}

void TimelinePanel::add_commands(QMenu& menu) {
  const auto add = [&](const QString& text, const char* key, const std::function<void()>& run) {
    // The menu only names the key. As its shortcut, the key would be taken from every menu's mnemonics.
    menu.addAction(text + '\t' + key, this, run);
    QAction* action = addAction(text, QKeySequence(key), this, run);
    action->setShortcutContext(Qt::WidgetWithChildrenShortcut);
    action->setToolTip(key);
    return action;
  };
  QAction* zoom_in = add("Zoom in", "W", [this] { view_->zoom(1 / kZoomStep); });
  QAction* zoom_out = add("Zoom out", "S", [this] { view_->zoom(kZoomStep); });
  add("Pan to earlier", "A", [this] { view_->pan(-kPanStep); });
  add("Pan to later", "D", [this] { view_->pan(kPanStep); });
  QAction* fit = add("Fit", "F", [this] { view_->fit(); });
  add("Pin the selected lane", "P", [this] { view_->toggle_pin(); });
  pause_ = add("Pause or follow", "Space", [this] { view_->set_paused(!view_->paused()); });
  for (QAction* action : {zoom_in, zoom_out, fit, pause_})
    lanes_card_->header()->addWidget(make_button(action, "quiet"));
}

void TimelinePanel::follow(const Event& event) {
  if (std::holds_alternative<JobPlanned>(event)) {
    timeline_ = {};
    view_->set_paused(false);
  } else if (std::holds_alternative<Telemetry>(event)) {
    timeline_.record(session_.job.state());
  } else {
    return;
  }
  if (isVisible() && !view_->paused() && !pace_.isActive()) pace_.start();
}

void TimelinePanel::showEvent(QShowEvent* event) {
  QWidget::showEvent(event);
  refresh();
}

void TimelinePanel::refresh() {
  if (!isVisible()) return;
  view_->refresh();
  const Timeline& shown = view_->shown();
  const std::optional<Verdict>& verdict = session_.job.state().verdict;
  const int rank = session_.selection.rank().value_or(verdict && !verdict->ranks.empty() ? verdict->ranks.front() : 0);
  if (std::exchange(listed_rank_, rank) != rank) {
    view_->reveal(rank);
    view_->refresh();
  }
  std::vector<Span> spans = rank < shown.lanes() ? shown.last_spans(rank, kListedSpans) : std::vector<Span>{};
  std::ranges::reverse(spans);
  pause_->setText(view_->paused() ? "Follow" : "Pause");
  QString subtitle = view_->paused() ? "Paused, and still recording" : "Hosts are aligned by collective";
  if (shown.gaps() > 0) subtitle += phrase(" · {} gaps between reports", format_count(shown.gaps()));
  lanes_card_->set_subtitle(spans.empty() ? "Send a prompt, and each rank's steps appear here" : subtitle);
  table_card_->set_title(phrase("Rank {}", rank));
  table_card_->set_subtitle("Its latest collectives, the newest first");
  spans_.set_rows(std::move(spans));
}

QString TimelinePanel::span_text(const Span& span, int column) {
  const Record& record = span.record;
  switch (column) {
    case 0:
      return phrase("{} {}", to_string(record.kind), format_count(record.collective));
    case 1:
      return position_text(record);
    case 2:
      return span.entered > span.begin ? duration_text(span.entered - span.begin) : "unknown";
    case 3:
      return record.entered_ns == 0 ? "not entered" : duration_text(std::max(0.0, span.joined - span.entered));
    default:
      return record.left_ns == 0 ? "not finished" : duration_text(span.end - span.joined);
  }
}

}  // namespace lockstep::ui
