#pragma once

#include <QObject>
#include <functional>
#include <memory>

#include "ui/state/page.h"

class QMenu;
class QUrl;

namespace lockstep::ui {

class ManualWindow;

/// The place in the manual that describes a page of the window.
QUrl help_for(Page page);

/// The Help menu, and the manual's window, which is made when it is first wanted.
class HelpCommands : public QObject {
 public:
  HelpCommands(QMenu& menu, QWidget* window, std::function<Page()> current_page);
  ~HelpCommands() override;

  void close_manual();

 private:
  ManualWindow& open_manual(const QUrl& place);
  void show_about();

  QWidget* window_;
  std::unique_ptr<ManualWindow> manual_;
};

}  // namespace lockstep::ui
