#pragma once

#include <QTest>
#include <functional>
#include <memory>
#include <stdexcept>

#include "tests/support/files.h"
#include "ui/state/session.h"
#include "ui/window/main_window.h"

/// Runs the event loop until the condition holds. The limit is generous, for a loaded machine.
#define EVENTUALLY(...) QVERIFY2(::lockstep::test::eventually([&] { return __VA_ARGS__; }), #__VA_ARGS__)

namespace lockstep::test {

/// LOCKSTEP_TEST_TIMEOUT, in seconds, makes a failing test fail sooner.
bool eventually(const std::function<bool()>& condition, int seconds = 120);

/// Points the user's settings, data and state at a fresh folder, for this process and those that it starts.
class PrivateHome : public TempFolder {
 public:
  PrivateHome();
};

/// Attaches a QAbstractItemModelTester to the model of every view that appears.
class ModelWatch : public QObject {
 public:
  ModelWatch();

 protected:
  bool eventFilter(QObject* watched, QEvent* event) override;
};

/// Works the real window as a user does: with keys and clicks, on widgets found by what they say. Every item model in
/// the window is watched by a QAbstractItemModelTester. Using a widget that is absent or out of sight throws.
class Driver {
 public:
  /// `adapt` changes the engine's services into those that the window gets.
  Driver(std::function<void(ui::Services&)> adapt, const ui::Start& start);

  ui::MainWindow& window() const { return *window_; }
  ui::Session& session() const { return window_->session(); }
  const ui::JobState& job() const { return session().job.state(); }
  const TempFolder& home() const { return home_; }

  /// Destroys the window, calls `meanwhile`, and starts the program again in the same home.
  void reopen(const std::function<void()>& meanwhile = {}, const ui::Start& start = {});

  /// For measurements, which the testers would slow down.
  void stop_testing_models() { models_.reset(); }

  /// By accessible name or object name; of several, the last that is in sight.
  template <typename Widget = QWidget>
  Widget& find(const QString& name) const {
    Widget* found = nullptr;
    for (Widget* widget : window_->findChildren<Widget*>()) {
      const bool matches = widget->accessibleName() == name || widget->objectName() == name;
      if (matches && (found == nullptr || widget->isVisible())) found = widget;
    }
    if (found != nullptr) return *found;
    throw std::runtime_error("The window has no " + name.toStdString());
  }

  /// What a text box holds, or what a screen reader says of anything else. Empty while it is out of sight.
  QString text(const QString& name) const;

  /// The prompts, thinking, answers and states in sight in the transcript, a line each.
  QString transcript() const;

  /// The same for each row of a table, over the columns in sight.
  QStringList rows(const QString& table) const;

  /// The last button in sight with this text, in the open dialog if there is one; or null. The rail's are left out.
  QWidget* button(const QString& text) const;
  void click(const QString& text) const;

  /// Runs a command through the command palette, by words of its name.
  void command(const QString& words) const;

  /// Clicks the row of the open picker that starts with this text, once it is there.
  void choose(const QString& title) const;
  void click_cell(const QString& table, int row, int column = 0) const;

  /// Replaces a field's text.
  void type(const QString& field, const QString& text) const;
  void press(const QKeySequence& keys) const;

  /// The text of the open question; empty if there is none.
  QString question() const;

  /// Answers the file dialog that is about to open.
  void pick_file(const std::filesystem::path& path) const;

  void send_prompt(const QString& prompt) const;

  /// The last value of each series of a chart.
  QList<double> chart_values(const QString& chart) const;

 private:
  PrivateHome home_;
  std::function<void(ui::Services&)> adapt_;
  std::unique_ptr<ui::MainWindow> window_;
  std::unique_ptr<ModelWatch> models_;  ///< Last, so that they do not examine models that are being destroyed.
};

}  // namespace lockstep::test
