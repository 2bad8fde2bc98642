#pragma once

#include <QFrame>
#include <functional>
#include <vector>

#include "ui/models/status.h"

class QAbstractItemModel;
class QAbstractScrollArea;
class QAction;
class QHBoxLayout;
class QLabel;
class QPushButton;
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

/// Enables the action if `obstacle` is empty, and otherwise makes that its tool tip.
void set_obstacle(QAction* action, const QString& obstacle);

/// The field under its caption, which is also its accessible name.
QVBoxLayout* captioned(const QString& caption, QWidget* field);

QTableView* make_table(QAbstractItemModel* model, const QString& name);

/// Makes a table without a header as high as its rows. It scrolls beyond `most_rows`.
void fit_to_rows(QTableView& table, int most_rows);

/// Keeps the end in view as content grows, unless the user has scrolled away from it.
void follow_end(QAbstractScrollArea* area);

struct Choice {
  QString text;
  std::function<void()> action;
};

/// Asks without blocking. The last choice is the safe one: the default, and what closing the dialog means.
QWidget* ask(QWidget* parent, const QString& question, const QString& explanation, const std::vector<Choice>& choices);

enum class PathKind : uint8_t { FileToOpen, FileToSave, Folder };

/// Opens a file dialog without blocking. `picked` is not called if the user backs out.
void pick_path(QWidget* parent, const QString& title, PathKind kind, const QString& suggestion,
               const std::function<void(const QString&)>& picked);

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

/// A status in a tinted box: its word as a heading above its detail. Hidden while both are empty.
class Notice : public QWidget {
 public:
  Notice();
  void set_status(const Status& status);

 protected:
  QHBoxLayout* header() const { return header_; }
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

 private:
  QLabel* title_;
  QLabel* hint_;
};

}  // namespace lockstep::ui
