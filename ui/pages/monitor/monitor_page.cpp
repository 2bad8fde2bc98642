#include "ui/pages/monitor/monitor_page.h"

#include <QBoxLayout>
#include <QMenu>
#include <QSplitter>
#include <QStackedWidget>
#include <QTabBar>
#include <QTableView>
#include <numeric>

#include "ui/pages/monitor/log_view.h"
#include "ui/pages/monitor/timeline_panel.h"
#include "ui/state/session.h"
#include "ui/state/text.h"
#include "ui/widgets/charts/legend.h"
#include "ui/widgets/charts/rank_views.h"
#include "ui/widgets/charts/time_chart.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

enum View : uint8_t { OverviewView, TimelineLanes, LogLines, NoJobView };

using Sample = History::Sample;

/// The tallest first, so that each covers the lower part of the one before.
std::vector<ChartSeries> memory_series(int rank) {
  std::vector<ChartSeries> series;
  for (int parts = kMemoryParts; parts > 0; --parts) {
    const auto height = [rank, parts](const Sample& sample) -> std::optional<double> {
      const std::optional<MemoryUse> use = sample.of(rank).use;
      if (!use) return std::nullopt;
      return std::accumulate(use->begin(), use->begin() + parts, 0.0);
    };
    series.push_back({memory_color(parts - 1), height, true});
  }
  series.push_back({color(Tone::Text), [rank](const Sample& sample) { return sample.of(rank).used_bytes; }});
  return series;
}

}  // namespace

MonitorPage::MonitorPage(Session& session, const Menus& menus)
    : session_(session),
      tabs_(make_tabs("Monitor view", {"Overview", "Timeline", "Log"})),
      views_(new QStackedWidget),
      memory_(new Card("Memory")),
      busy_(new Card("Busy")),
      speed_(new Card("Tokens/s")),
      queue_(new Card("Queue")) {
  for (const auto& [view, keys] :
       {std::pair{OverviewView, ""}, {TimelineLanes, "Ctrl+Shift+T"}, {LogLines, "Ctrl+L"}}) {
    menus.view.addAction("Monitor: " + tabs_->tabText(view), QKeySequence(keys), this, [this, wanted = view] {
      tabs_->setCurrentIndex(wanted);
      Q_EMIT session_.page_wanted(Page::Monitor);
    });
  }
  auto* empty = new Card({});
  empty->body()->addWidget(new Placeholder(Icon::Chart, "Nothing to monitor yet",
                                           "Launch a model, and its ranks' memory, speed and timeline appear here."),
                           1);
  views_->addWidget(make_overview());
  views_->addWidget(new TimelinePanel(session, menus.view));
  views_->addWidget(new LogView(session));
  views_->addWidget(empty);
  auto* layout = new QVBoxLayout(this);
  layout->setContentsMargins({});
  layout->setSpacing(8);
  layout->addWidget(tabs_, 0, Qt::AlignLeft);
  layout->addWidget(views_, 1);
  connect(tabs_, &QTabBar::currentChanged, this, [this] {
    refresh();
    if (!tabs_->hasFocus()) setFocus();
  });
  connect(&session.job, &Job::changed, this, &MonitorPage::refresh);
  connect(&session.selection, &Selection::changed, this, &MonitorPage::refresh);
  refresh();
}

QWidget* MonitorPage::make_overview() {
  auto* charts = new QWidget;
  QHBoxLayout* row = row_of({});
  row->setSpacing(kGap);
  charts->setLayout(row);
  const auto add_chart = [&](Card* card, const QString& name, TimeChart::Unit unit, int stretch,
                             std::function<std::vector<ChartSeries>()> series) {
    auto* chart = new TimeChart(name, unit, session_.history, std::move(series));
    chart->set_turn(row->count());
    chart->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Expanding);
    connect(&session_.selection, &Selection::changed, chart, &TimeChart::refresh);
    card->body()->addWidget(chart, 1);
    row->addWidget(card, stretch);
  };
  add_chart(memory_, "Memory over time", TimeChart::Unit::Bytes, 9, [this] { return memory_series(charted_rank()); });
  add_chart(busy_, "Utilisation over time", TimeChart::Unit::Percent, 4, [this] {
    const int rank = charted_rank();
    return std::vector<ChartSeries>{
        {rank_color(rank), [rank](const Sample& past) { return past.of(rank).busy_percent; }}};
  });
  add_chart(speed_, "Tokens a second over time", TimeChart::Unit::Count, 4, [] {
    return std::vector<ChartSeries>{{color(Tone::Good), [](const Sample& past) { return past.tokens_per_second; }}};
  });
  add_chart(queue_, "Queue over time", TimeChart::Unit::Count, 5, [] {
    return std::vector<ChartSeries>{
        {waiting_color(), [](const Sample& past) { return past.running + past.waiting; }, true},
        {tint(Tone::Accent, 0.6F), [](const Sample& past) { return past.running; }, true}};
  });

  auto* ranks = new Card("Ranks");
  ranks->set_subtitle("Select one to chart it");
  Legend* legend = make_memory_legend(session_.ranks);
  ranks->body()->addWidget(make_monitor_table(session_.ranks, session_.selection), 1);
  ranks->body()->addWidget(legend);
  return make_splitter("overview", Qt::Vertical, {{charts, 2}, {ranks, 3}});
}

int MonitorPage::charted_rank() const { return session_.selection.rank().value_or(0); }

void MonitorPage::refresh() {
  const JobState& job = session_.job.state();
  const JobSummary& summary = session_.job.summary();
  const int view = tabs_->currentIndex();
  views_->setCurrentIndex(job.ranks.empty() && view != LogLines ? NoJobView : view);
  setFocusProxy(views_->currentWidget());
  const auto cell = [this](RankModel::Column column) {
    return session_.ranks.index(charted_rank(), column).data().toString();
  };
  memory_->set_subtitle(cell(RankModel::RankColumn) + " · " + cell(RankModel::PlaceColumn) +
                        " · the line is what is in use");
  busy_->set_subtitle(cell(RankModel::RankColumn) + " · " + cell(RankModel::BusyColumn));
  speed_->set_subtitle(job.active() ? phrase("{:.0f}", job.tokens_per_second) : QString());
  queue_->set_subtitle(job.active()
                           ? phrase("{} running, {} waiting", summary.running_sequences, summary.waiting_sequences)
                           : QString());
}

}  // namespace lockstep::ui
