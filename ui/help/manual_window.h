#pragma once

#include <QWidget>
#include <vector>

#include "ui/help/manual.h"
#include "ui/item_models/table_model.h"

class QLineEdit;
class QTableView;

namespace lockstep::ui {

class ManualView;
class StatusNote;

/// The manual in a window of its own, so that it can lie beside what it describes: its contents or the results of a
/// search, and a page.
class ManualWindow : public QWidget {
 public:
  ManualWindow();
  ~ManualWindow() override;

  /// Follows a link. One that leads to the web opens in the desktop's browser.
  void go_to(const QUrl& place);
  void start_search();

 protected:
  bool eventFilter(QObject* watched, QEvent* event) override;

 private:
  struct Entry {
    QUrl place;
    QString title;
    QString excerpt;
    bool is_section = false;
  };

  struct Visit {
    QUrl place;
    int scrolled = 0;
  };

  QWidget* make_sidebar();
  void paint_entry(QPainter& painter, const QRectF& cell, const Entry& entry) const;
  QStringList search_words() const;
  std::vector<Entry> contents() const;
  void choose(const QModelIndex& index);
  void travel(int steps);
  void refresh();

  Manual manual_;
  PlainTableModel<Entry> entries_{{"Place"}, [](const Entry& entry, int) { return entry.title; }};
  std::vector<Visit> visits_;
  size_t visit_ = 0;  ///< The one in sight.
  QAction* back_ = nullptr;
  QAction* forward_ = nullptr;
  QLineEdit* search_;
  QTableView* list_;
  StatusNote* note_;
  ManualView* view_;
};

}  // namespace lockstep::ui
