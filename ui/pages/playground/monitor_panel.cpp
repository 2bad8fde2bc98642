#include "ui/pages/playground/monitor_panel.h"

#include <QBoxLayout>
#include <QTableView>
#include <algorithm>

#include "ui/state/session.h"
#include "ui/widgets/charts/legend.h"
#include "ui/widgets/charts/rank_views.h"
#include "ui/widgets/charts/time_chart.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

QString memory_subtitle(const JobState& job) {
  if (!job.active()) return "Until the job ended";
  const auto on_gpu = [](const RankState& rank) { return rank.plan.device.kind == DeviceKind::Cuda; };
  return std::ranges::any_of(job.ranks, on_gpu) ? "In use on each GPU, and what for"
                                                : "Each rank's RAM over time, and its plan";
}

/// A line for each of the first few ranks, and for the selected one.
std::vector<ChartSeries> memory_lines(const Session& session) {
  constexpr int kMostLines = 6;
  std::vector<ChartSeries> lines;
  for (int rank = 0; rank < session.ranks.rowCount(); ++rank) {
    if (rank >= kMostLines && session.selection.rank() != rank) continue;
    lines.push_back({rank_color(rank), [rank](const History::Sample& past) { return past.of(rank).used_bytes; }});
  }
  return lines;
}

}  // namespace

MonitorPanel::MonitorPanel(Session& session)
    : session_(session),
      bars_(make_memory_bars(session.ranks, session.selection)),
      lanes_(make_rank_lanes(session.ranks, session.selection)),
      memory_card_(new Card("Memory")),
      lanes_card_(new Card("Ranks")),
      empty_card_(new Card({})) {
  for (Card* card : {memory_card_, lanes_card_}) {
    card->body()->setContentsMargins(8, 12, 8, 8);  // Table cells bring the rest of the padding.
    card->body()->setSpacing(3);
    card->header()->setContentsMargins(8, 0, 8, 0);
  }
  auto* chart = new TimeChart("Memory in use over time", TimeChart::Unit::Bytes, session.history,
                              [&session] { return memory_lines(session); });
  Legend* legend = make_memory_legend(session.ranks);
  legend->setContentsMargins(8, 0, 0, 0);
  memory_card_->body()->addWidget(chart, 1);
  memory_card_->body()->addWidget(bars_);
  memory_card_->body()->addWidget(legend);
  // The chart gives way to the lanes, down to its least height.
  memory_card_->setMaximumHeight(fontMetrics().height() * 24);
  lanes_->setSizeAdjustPolicy(QAbstractScrollArea::AdjustToContents);
  lanes_card_->body()->addWidget(lanes_);
  empty_card_->body()->addWidget(new Placeholder(Icon::Exchange, "No ranks yet",
                                                 "Each rank's memory and its place in the forward pass appear here."),
                                 1);

  auto* layout = new QVBoxLayout(this);
  layout->setContentsMargins({});
  layout->setSpacing(kGap);
  layout->addWidget(memory_card_, 1);
  layout->addWidget(lanes_card_);
  layout->addWidget(empty_card_, 1);
  setMinimumWidth(fontMetrics().horizontalAdvance("Step 888 · layer 88, attention output before all-gather 88,888"));

  connect(&session.job, &Job::changed, this, &MonitorPanel::refresh);
  refresh();
}

void MonitorPanel::refresh() {
  constexpr int kMostBarsInView = 4;
  const JobState& job = session_.job.state();
  fit_to_rows(*bars_, kMostBarsInView);
  memory_card_->set_subtitle(memory_subtitle(job));
  lanes_card_->set_subtitle(job.active() ? "Position in the forward pass" : "Where they last stood");
  memory_card_->setHidden(job.ranks.empty());
  lanes_card_->setHidden(job.ranks.empty());
  empty_card_->setHidden(!job.ranks.empty());

  const int suspect = job.verdict && !job.verdict->ranks.empty() ? job.verdict->ranks.front() : -1;
  if (std::exchange(suspect_, suspect) != suspect) {
    // Queued, so that the verdict's banner has taken its room first.
    QMetaObject::invokeMethod(
        this, [this] { lanes_->scrollTo(session_.ranks.index(suspect_, RankModel::LaneColumn)); },
        Qt::QueuedConnection);
  }
}

}  // namespace lockstep::ui
