#include "tests/ui/driver.h"

#include <QAbstractButton>
#include <QAbstractItemModelTester>
#include <QAbstractProxyModel>
#include <QApplication>
#include <QChartView>
#include <QFileDialog>
#include <QLineEdit>
#include <QMessageBox>
#include <QPlainTextEdit>
#include <QSettings>
#include <QTableView>
#include <QTextDocumentFragment>
#include <QXYSeries>

#include "ui/models/text.h"
#include "ui/widgets/theme.h"

namespace lockstep::test {
namespace {

template <typename Dialog>
Dialog* open_dialog(const QWidget& window) {
  for (Dialog* dialog : window.findChildren<Dialog*>()) {
    if (dialog->isVisible()) return dialog;
  }
  return nullptr;
}

void watch_models(const QWidget& window, QObject& owner) {
  QSet<QAbstractItemModel*> models;
  for (const QAbstractItemView* view : window.findChildren<QAbstractItemView*>()) {
    models.insert(view->model());
    if (const auto* proxy = qobject_cast<QAbstractProxyModel*>(view->model())) models.insert(proxy->sourceModel());
  }
  for (QAbstractItemModel* model : std::as_const(models)) new QAbstractItemModelTester(model, &owner);
}

}  // namespace

bool eventually(const std::function<bool()>& condition, int seconds) {
  return QTest::qWaitFor(condition, seconds * 1000);
}

Driver::Driver(const ui::ControllerFactory& make_controller, const JobOptions& given) {
  QSettings::setPath(QSettings::NativeFormat, QSettings::UserScope, ui::to_qt(settings_.path().native()));
  ui::apply_theme(ui::Theme::Light);
  window_ = std::make_unique<ui::MainWindow>(make_controller, given);
  watch_models(*window_, model_testers_);
  window_->show();
}

QString Driver::text(const QString& name) const {
  const QWidget& widget = find(name);
  if (!widget.isVisible()) return {};
  for (const char* property : {"plainText", "text"}) {
    if (const QVariant value = widget.property(property); value.isValid()) return value.toString();
  }
  return widget.accessibleName();
}

QStringList Driver::rows(const QString& table) const {
  const auto& view = find<QAbstractItemView>(table);
  const auto* grid = qobject_cast<const QTableView*>(&view);
  QStringList result;
  for (int row = 0; view.isVisible() && row < view.model()->rowCount(); ++row) {
    QStringList cells;
    for (int column = 0; column < view.model()->columnCount(); ++column) {
      if (grid != nullptr && grid->isColumnHidden(column)) continue;
      cells.push_back(view.model()->index(row, column).data().toString());
    }
    result.push_back(cells.join(" | ").replace('\n', " | "));
  }
  return result;
}

QWidget* Driver::button(const QString& text) const {
  const QWidget* scope = open_dialog<QDialog>(*window_);
  if (scope == nullptr) scope = window_.get();
  for (QAbstractButton* candidate : scope->findChildren<QAbstractButton*>()) {
    if (candidate->isVisible() && candidate->text() == text && !candidate->inherits("QToolButton")) return candidate;
  }
  return nullptr;
}

void Driver::click(const QString& text) const {
  if (!eventually([&] { return button(text) != nullptr && button(text)->isEnabled(); })) {
    throw std::runtime_error("Cannot click " + text.toStdString());
  }
  QWidget* target = button(text);
  QTest::mouseClick(target, Qt::LeftButton, {}, {10, target->height() / 2});
  QCoreApplication::processEvents();
}

void Driver::type(const QString& field, const QString& text) const {
  QWidget& widget = find(field);
  if (!widget.isVisible() || !widget.isEnabled()) throw std::runtime_error("Cannot type in " + field.toStdString());
  widget.setFocus();
  QTest::keySequence(&widget, QKeySequence::SelectAll);
  QTest::keyClick(&widget, Qt::Key_Delete);
  QTest::keyClicks(&widget, QString(text).replace('\n', '\r'));
}

void Driver::press(const QKeySequence& keys) const {
  window_->activateWindow();
  if (!eventually([&] { return QApplication::activeWindow() == window_.get(); })) {
    throw std::runtime_error("The window does not take the keyboard");
  }
  QWidget* focused = QApplication::focusWidget();
  QTest::keySequence(focused != nullptr ? focused : window_.get(), keys);
}

QString Driver::question() const {
  const auto* box = open_dialog<QMessageBox>(*window_);
  return box == nullptr ? QString() : QTextDocumentFragment::fromHtml(box->text()).toPlainText();
}

void Driver::pick_file(const std::filesystem::path& path) const {
  if (!eventually([&] { return open_dialog<QFileDialog>(*window_) != nullptr; })) {
    throw std::runtime_error("No file dialog opens");
  }
  auto* dialog = open_dialog<QFileDialog>(*window_);
  dialog->findChild<QLineEdit*>("fileNameEdit")->setText(ui::to_qt(path.native()));
  QTest::keyClick(dialog, Qt::Key_Return);
  QCoreApplication::processEvents();
}

void Driver::send_prompt(const QString& prompt) const {
  type("Prompt", prompt);
  press(QKeySequence("Ctrl+Return"));
}

QList<int> Driver::chart_lines() const {
  QList<int> sizes;
  for (QAbstractSeries* series : window_->findChild<QChartView*>()->chart()->series()) {
    sizes.push_back(qobject_cast<QXYSeries*>(series)->count());
  }
  return sizes;
}

}  // namespace lockstep::test
