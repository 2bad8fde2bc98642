#pragma once

#include <QTextEdit>
#include <optional>

namespace lockstep::ui {

class LogModel;
struct JobState;

/// A verdict's statement, advice and evidence, and what is known of one rank. All of it is inserted as plain text.
class EvidenceView : public QTextEdit {
 public:
  EvidenceView();

  /// Without a `rank`, the first suspect is shown. `log` is null for a job of the past.
  void show_job(const JobState& job, std::optional<int> rank, const LogModel* log);

 protected:
  void changeEvent(QEvent* event) override;

 private:
  struct Section {
    QString heading;
    QStringList paragraphs;
    bool code = false;

    bool operator==(const Section&) const = default;
  };

  void rewrite();

  QList<Section> sections_;
};

}  // namespace lockstep::ui
