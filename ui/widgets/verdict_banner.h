#pragma once

#include "ui/widgets/controls.h"

class QPlainTextEdit;

namespace lockstep::ui {

class Job;

/// Above every page while there is a verdict. It outlasts Stop, until it is dismissed or another job starts.
class VerdictBanner : public Notice {
 public:
  explicit VerdictBanner(Job& job);

 private:
  void refresh();

  Job& job_;
  QString announced_title_;
  QPushButton* stop_;
  QPushButton* dismiss_;
  QPlainTextEdit* details_;
};

/// Puts the verdict, its evidence and the shape of the job on the clipboard.
void copy_verdict_report(const Job& job);

}  // namespace lockstep::ui
