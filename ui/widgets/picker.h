#pragma once

#include <QDialog>
#include <functional>
#include <vector>

#include "ui/item_models/table_model.h"
#include "ui/state/status.h"

class QLineEdit;
class QTableView;
class QVBoxLayout;

namespace lockstep::ui {

class StatusNote;

struct Pick {
  QString title;
  QString detail;
  std::function<void()> action;  ///< Empty if it cannot be chosen.
  std::optional<Icon> icon;
  bool stays = false;  ///< Choosing it leaves the dialog open.
};

/// A dialog that narrows a list as the user types, and runs what is chosen. It deletes itself when it closes.
class Picker : public QDialog {
 public:
  Picker(QWidget* parent, const QString& title, const QString& invitation);

  /// `status` stands beneath the list: why it is empty, or still growing.
  void set_picks(std::vector<Pick> picks, const Status& status = {});

 protected:
  QVBoxLayout* body() const { return body_; }
  QLineEdit* search() const { return search_; }
  void narrow();

  /// What the typed text itself may stand for, beside the picks that it matches.
  virtual std::optional<Pick> pick_for(const QString& /*typed*/) { return std::nullopt; }
  bool eventFilter(QObject* watched, QEvent* event) override;

 private:
  void choose(const QModelIndex& index);

  std::vector<Pick> picks_;
  Status status_;
  PlainTableModel<Pick> shown_{{"Choice"},
                               [](const Pick& pick, int) { return (pick.title + "\n" + pick.detail).trimmed(); }};
  QVBoxLayout* body_;
  QLineEdit* search_;
  QTableView* list_;
  StatusNote* note_;
};

}  // namespace lockstep::ui
