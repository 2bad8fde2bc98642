#include "tests/ui/driver.h"

#include <QAbstractButton>
#include <QAbstractItemModelTester>
#include <QAbstractProxyModel>
#include <QApplication>
#include <QAreaSeries>
#include <QChartView>
#include <QFileDialog>
#include <QLineEdit>
#include <QLineSeries>
#include <QMessageBox>
#include <QPlainTextEdit>
#include <QPointer>
#include <QRegularExpression>
#include <QTableView>
#include <QTextDocumentFragment>
#include <QXYSeries>

#include "ui/state/text.h"

namespace lockstep::test {
namespace {

template <typename Dialog>
Dialog* open_dialog(const QWidget& window) {
  for (Dialog* dialog : window.findChildren<Dialog*>()) {
    if (dialog->isVisible()) return dialog;
  }
  return nullptr;
}

}  // namespace

bool eventually(const std::function<bool()>& condition, int seconds) {
  const int timeout = qEnvironmentVariableIntValue("LOCKSTEP_TEST_TIMEOUT");
  return QTest::qWaitFor(condition, (timeout > 0 ? timeout : seconds) * 1000);
}

PrivateHome::PrivateHome() {
  for (const auto& [variable, folder] :
       {std::pair{"XDG_CONFIG_HOME", "config"}, {"XDG_DATA_HOME", "data"}, {"XDG_STATE_HOME", "state"}}) {
    qputenv(variable, (path() / folder).c_str());
  }
}

ModelWatch::ModelWatch() { qApp->installEventFilter(this); }

bool ModelWatch::eventFilter(QObject* watched, QEvent* event) {
  const auto* view = event->type() == QEvent::Show ? qobject_cast<QAbstractItemView*>(watched) : nullptr;
  if (view == nullptr || view->window()->inherits("QFileDialog")) return false;
  const auto* proxy = qobject_cast<QAbstractProxyModel*>(view->model());
  for (QAbstractItemModel* model : {view->model(), proxy != nullptr ? proxy->sourceModel() : nullptr}) {
    if (model == nullptr || model->property("tested").toBool()) continue;
    model->setProperty("tested", true);
    new QAbstractItemModelTester(model, this);
  }
  return false;
}

Driver::Driver(std::function<void(ui::Services&)> adapt, const ui::Start& start) : adapt_(std::move(adapt)) {
  reopen({}, start);
}

void Driver::reopen(const std::function<void()>& meanwhile, const ui::Start& start) {
  models_.reset();
  window_.reset();
  if (meanwhile) meanwhile();
  ui::Services services = ui::engine_services(program("lockstep-node"));
  adapt_(services);
  models_ = std::make_unique<ModelWatch>();
  window_ = std::make_unique<ui::MainWindow>(std::move(services), start);
  window_->show();
  QCoreApplication::processEvents();
}

QString Driver::transcript() const {
  QStringList lines;
  for (const QWidget* part : find("Conversation").findChildren<QWidget*>()) {
    if (!part->isVisible()) continue;
    if (part->objectName() == "sent prompt") lines.push_back(part->property("text").toString());
    if (part->inherits("QTextEdit")) lines.push_back(part->property("plainText").toString());
    if (part->objectName() == "answer status") lines.push_back(part->accessibleName());
  }
  return lines.join('\n');
}

void Driver::command(const QString& words) const {
  press(QKeySequence("Ctrl+Shift+P"));
  type("Search", words);
  if (rows("Choices").empty()) throw std::runtime_error("There is no command " + words.toStdString());
  const QPointer palette = find("Search").window();
  QTest::keyClick(&find("Search"), Qt::Key_Return);
  if (palette != nullptr && palette->isVisible())
    throw std::runtime_error("Disabled: " + rows("Choices").front().toStdString());
  QCoreApplication::processEvents();
}

void Driver::choose(const QString& title) const {
  const auto row = [&] {
    const QStringList choices = open_dialog<QDialog>(*window_) != nullptr ? rows("Choices") : QStringList();
    return choices.indexOf(QRegularExpression(QRegularExpression::escape(title) + ".*"));
  };
  if (!eventually([&] { return row() >= 0; })) throw std::runtime_error("Cannot choose " + title.toStdString());
  click_cell("Choices", static_cast<int>(row()));
}

void Driver::click_cell(const QString& table, int row, int column) const {
  auto& view = find<QAbstractItemView>(table);
  if (!view.isVisible()) throw std::runtime_error("Cannot click in " + table.toStdString());
  const QModelIndex cell = view.model()->index(row, column);
  view.scrollTo(cell);
  QTest::mouseClick(view.viewport(), Qt::LeftButton, {}, view.visualRect(cell).center());
  QCoreApplication::processEvents();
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
  QWidget* last = nullptr;
  for (QAbstractButton* candidate : scope->findChildren<QAbstractButton*>()) {
    if (candidate->isVisible() && candidate->text() == text && !candidate->inherits("QToolButton")) last = candidate;
  }
  return last;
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
  QCoreApplication::processEvents();
}

QString Driver::question() const {
  if (const auto* box = open_dialog<QMessageBox>(*window_))
    return QTextDocumentFragment::fromHtml(box->text()).toPlainText();
  const auto* dialog = open_dialog<QDialog>(*window_);
  return dialog == nullptr ? QString() : dialog->accessibleName();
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

QList<double> Driver::chart_values(const QString& chart) const {
  QList<double> values;
  for (QAbstractSeries* series : find<QChartView>(chart).chart()->series()) {
    const auto* area = qobject_cast<QAreaSeries*>(series);
    values.push_back(
        (area != nullptr ? area->upperSeries() : qobject_cast<QXYSeries*>(series))->points().constLast().y());
  }
  return values;
}

}  // namespace lockstep::test
