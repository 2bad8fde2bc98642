#pragma once

#include "ui/item_models/table_model.h"
#include "ui/state/status.h"

namespace lockstep::ui {

class Job;

struct LogEntry {
  QString time;
  QString source;
  QString message;
  Tone tone = Tone::Text;
  std::optional<int> rank;
};

/// What hosts and ranks wrote, merged with the milestones of every job. A verdict stays here after it has cleared.
class LogModel : public TableModel<LogEntry> {
 public:
  enum Column : uint8_t { TimeColumn, SourceColumn, MessageColumn };
  static constexpr int kMostEntries = 5000;

  explicit LogModel(const Job& job);

  /// The last lines that the rank wrote.
  QStringList tail(int rank, int lines) const;

 private:
  QString text(const LogEntry& entry, int column) const override;
  QVariant extra(const LogEntry& entry, int column, int role) const override;

  void add(const QString& message, Tone tone = Tone::Text, const QString& source = "console",
           std::optional<int> rank = std::nullopt);
  void flush();
  void note_verdict(const Job& job);

  std::vector<LogEntry> pending_;  ///< Added together, since views work hard at each insertion.
  QString verdict_title_;          ///< Of the verdict in force, which is logged once however often its wording changes.
};

}  // namespace lockstep::ui
