#pragma once

class QTableView;
class QWidget;

// Tables whose cells are painted. Each cell's text in the model says the same, for tool tips and screen readers.
namespace lockstep::ui {

class HostProgressModel;
class RankModel;

/// Each host's stage, with a bar while it copies or downloads.
QTableView* make_host_progress_table(HostProgressModel& hosts);

/// Each rank's place and stage, and its planned memory against what it may use.
QTableView* make_plan_table(RankModel& ranks);

/// A bar for each rank of what was planned, with a mark and a figure for what is in use.
QTableView* make_memory_bars(RankModel& ranks);

/// Names the colours of the plan's bars, each with its total over all ranks.
QWidget* make_plan_legend(const RankModel& ranks);

/// Names the colours and the mark of the memory bars.
QWidget* make_usage_legend();

/// A lane for each rank: what it does, and where in the forward pass.
QTableView* make_rank_lanes(RankModel& ranks);

}  // namespace lockstep::ui
