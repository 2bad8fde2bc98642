#pragma once

#include <QTest>
#include <functional>
#include <memory>
#include <stdexcept>

#include "tests/support/files.h"
#include "ui/pages/main_window.h"

/// Runs the event loop until the condition holds. The limit is generous, for a loaded machine.
#define EVENTUALLY(...) QVERIFY2(::lockstep::test::eventually([&] { return __VA_ARGS__; }), #__VA_ARGS__)

namespace lockstep::test {

bool eventually(const std::function<bool()>& condition, int seconds = 120);

/// Works the real window as a user does: with keys and clicks, on widgets found by what they say. Every item model in
/// the window is watched by a QAbstractItemModelTester. Using a widget that is absent or out of sight throws.
class Driver {
 public:
  Driver(const ui::ControllerFactory& make_controller, const JobOptions& given);

  ui::MainWindow& window() { return *window_; }

  /// By accessible name or object name.
  template <typename Widget = QWidget>
  Widget& find(const QString& name) const {
    for (Widget* widget : window_->findChildren<Widget*>()) {
      if (widget->accessibleName() == name || widget->objectName() == name) return *widget;
    }
    throw std::runtime_error("The window has no " + name.toStdString());
  }

  /// What a text box holds, or what a screen reader says of anything else. Empty while it is out of sight.
  QString text(const QString& name) const;

  /// The same for each row of a table, over the columns in sight.
  QStringList rows(const QString& table) const;

  /// The button in sight with this text, in the open dialog if there is one; or null. The rail's are left out.
  QWidget* button(const QString& text) const;
  void click(const QString& text) const;

  /// Replaces a field's text.
  void type(const QString& field, const QString& text) const;
  void press(const QKeySequence& keys) const;

  /// The text of the open question; empty if there is none.
  QString question() const;

  /// Answers the file dialog that is about to open.
  void pick_file(const std::filesystem::path& path) const;

  void send_prompt(const QString& prompt) const;

  /// How many points each line of the memory chart has.
  QList<int> chart_lines() const;

 private:
  TempFolder settings_;
  std::unique_ptr<ui::MainWindow> window_;
  QObject model_testers_;  ///< Last, so that they do not examine models that are being destroyed.
};

}  // namespace lockstep::test
