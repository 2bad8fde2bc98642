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

/// Names the bars' colours, and with `in_use` their mark.
QWidget* make_memory_legend(bool in_use);

/// A lane for each rank: what it does, and where in the forward pass.
QTableView* make_rank_lanes(RankModel& ranks);

}  // namespace lockstep::ui
