#pragma once

#include <QFrame>
#include <initializer_list>
#include <utility>

#include "ui/state/status.h"

class QAbstractItemModel;
class QAbstractScrollArea;
class QAction;
class QHBoxLayout;
class QLabel;
class QMenu;
class QPushButton;
class QScrollArea;
class QSplitter;
class QTabBar;
class QTableView;
class QVBoxLayout;

// The small parts that every page is made of. A `look` names a rule of resources/console.qss.
namespace lockstep::ui {

/// Between cards.
inline constexpr int kGap = 12;

/// Shows its text as it is, never as markup.
QLabel* make_label(const QString& text, const char* look = "");

/// The same, wrapped and selectable.
QLabel* make_paragraph(const QString& text = {}, const char* look = "");

QPushButton* make_button(const QString& text, const char* look = "");

/// Follows the action's text, tool tip and state.
QPushButton* make_button(QAction* action, const char* look = "");

QPushButton* make_menu_button(const QString& text, QMenu* menu, const char* look = "");

/// A row of choices, of which one is current.
QTabBar* make_tabs(const QString& name, const QStringList& choices);

/// Scrolls up and down only.
QScrollArea* make_scrolling(QWidget* content);

/// Divides its room among the panes by their shares. The window remembers it by `name`.
QSplitter* make_splitter(const QString& name, Qt::Orientation orientation,
                         std::initializer_list<std::pair<QWidget*, int>> panes);

/// Side by side, with a stretch for each null.
QHBoxLayout* row_of(std::initializer_list<QWidget*> widgets);

/// Puts the text on the clipboard.
void copy_text(const QString& text);

/// Says "Copied" on the button for a moment after each click.
void confirm_copying(QPushButton* button);

/// Enables the action if `obstacle` is empty, and otherwise makes that its tool tip.
void set_obstacle(QAction* action, const QString& obstacle);

/// The field under its caption, which is also its accessible name.
QVBoxLayout* captioned(const QString& caption, QWidget* field);

QTableView* make_table(QAbstractItemModel* model, const QString& name);

/// Lets a table's cells be typed in. An update from the model does not replace what is being typed, as it would in Qt's
/// own.
void allow_cell_edits(QTableView& table);

/// Hands what is being typed in a cell of the window to its model.
void finish_cell_edit(const QWidget& window);

/// Hides the other columns.
void show_columns(QTableView& table, std::initializer_list<int> columns);

/// Makes a table without a header as high as its rows. It scrolls beyond `most_rows`.
void fit_to_rows(QTableView& table, int most_rows);

/// Keeps the end in view as content grows, unless the user has scrolled away from it.
void follow_end(QAbstractScrollArea* area);

/// A titled panel.
class Card : public QFrame {
 public:
  explicit Card(const QString& title);

  QHBoxLayout* header() const { return header_; }
  QVBoxLayout* body() const { return body_; }
  void set_title(const QString& title);
  void set_subtitle(const QString& subtitle);

 private:
  QLabel* title_;
  QLabel* subtitle_;
  QHBoxLayout* header_;
  QVBoxLayout* body_;
};

/// A status on one line, its detail elided.
class StatusLine : public QWidget {
 public:
  StatusLine();
  void set_status(const Status& status);

 protected:
  void paintEvent(QPaintEvent* event) override;

 private:
  Status status_;
};

/// A status in small type, wrapped.
class StatusNote : public QWidget {
 public:
  StatusNote();
  void set_status(const Status& status);

 protected:
  void paintEvent(QPaintEvent* event) override;

 private:
  Status status_;
  QLabel* text_;
};

/// A status in a tinted box: its word as a heading above its detail. Hidden while both are empty.
class Notice : public QWidget {
 public:
  Notice();
  void set_status(const Status& status);
  QHBoxLayout* header() const { return header_; }

 protected:
  void paintEvent(QPaintEvent* event) override;

 private:
  Status status_;
  QLabel* heading_;
  QLabel* detail_;
  QHBoxLayout* header_;
};

/// Stands in for an empty pane, and names the next step.
class Placeholder : public QWidget {
 public:
  Placeholder(Icon icon, const QString& title, const QString& hint);
  void set_text(const QString& title, const QString& hint);

  /// Beneath the hint, after those added before.
  void add_button(QPushButton* button);

 private:
  QLabel* title_;
  QLabel* hint_;
  QHBoxLayout* buttons_;
};

}  // namespace lockstep::ui
