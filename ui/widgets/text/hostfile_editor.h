#pragma once

#include <vector>

#include "engine/cluster/hostfile/hostfile.h"
#include "ui/widgets/text/text_fields.h"

class QSyntaxHighlighter;

namespace lockstep::ui {

/// A text editor with line numbers and hostfile highlighting, which marks the lines that have problems.
class HostfileEditor : public TextField {
 public:
  explicit HostfileEditor(QTextDocument& text);

  void set_problems(std::vector<HostfileProblem> problems);

  /// `line` counts from 1.
  void go_to_line(int line);

 protected:
  void resizeEvent(QResizeEvent* event) override;
  void changeEvent(QEvent* event) override;
  bool viewportEvent(QEvent* event) override;
  bool eventFilter(QObject* watched, QEvent* event) override;

 private:
  QString problem_at(int line) const;
  void mark_problems();
  void paint_gutter();

  QWidget* gutter_;
  QSyntaxHighlighter* highlighter_;
  std::vector<HostfileProblem> problems_;
};

}  // namespace lockstep::ui
