#pragma once

#include <QAbstractTableModel>
#include <QStringList>
#include <algorithm>
#include <utility>
#include <vector>

namespace lockstep::ui {

/// A read-only table of values, one for each row.
template <typename Row>
class TableModel : public QAbstractTableModel {
 public:
  const Row& row(const QModelIndex& index) const { return rows_.at(index.row()); }
  const std::vector<Row>& rows() const { return rows_; }

  int rowCount(const QModelIndex& parent = {}) const override {
    return parent.isValid() ? 0 : static_cast<int>(rows_.size());
  }
  int columnCount(const QModelIndex& parent = {}) const override {
    return parent.isValid() ? 0 : static_cast<int>(titles_.size());
  }
  QVariant headerData(int section, Qt::Orientation orientation, int role) const override {
    return orientation == Qt::Horizontal && role == Qt::DisplayRole ? titles_.value(section) : QVariant();
  }
  QVariant data(const QModelIndex& index, int role = Qt::DisplayRole) const override {
    if (!index.isValid()) return {};
    return role == Qt::DisplayRole ? text(row(index), index.column()) : extra(row(index), index.column(), role);
  }

 protected:
  explicit TableModel(QStringList titles) : titles_(std::move(titles)) {}

  virtual QString text(const Row& row, int column) const = 0;

  /// Any role but the text.
  virtual QVariant extra(const Row& /*row*/, int /*column*/, int /*role*/) const { return {}; }

  /// Updates rows in place, so that selection and scrolling survive.
  void set_rows(std::vector<Row> rows) {
    const int count = static_cast<int>(rows.size());
    remove_rows(count, rowCount() - count);
    const int kept = rowCount();
    std::move(rows.begin(), rows.begin() + kept, rows_.begin());
    if (kept > 0) Q_EMIT dataChanged(index(0, 0), index(kept - 1, columnCount() - 1));
    rows.erase(rows.begin(), rows.begin() + kept);
    append_rows(std::move(rows));
  }

  void append_rows(std::vector<Row> rows) {
    if (rows.empty()) return;
    beginInsertRows({}, rowCount(), rowCount() + static_cast<int>(rows.size()) - 1);
    for (Row& row : rows) rows_.push_back(std::move(row));
    endInsertRows();
  }

  void remove_rows(int first, int count) {
    if (count <= 0) return;
    beginRemoveRows({}, first, first + count - 1);
    rows_.erase(rows_.begin() + first, rows_.begin() + first + count);
    endRemoveRows();
  }

 private:
  QStringList titles_;
  std::vector<Row> rows_;
};

/// A table whose owner supplies the rows, and the text of their cells.
template <typename Row>
class PlainTableModel : public TableModel<Row> {
 public:
  using CellText = QString (*)(const Row& row, int column);

  PlainTableModel(QStringList titles, CellText cell_text) : TableModel<Row>(std::move(titles)), cell_text_(cell_text) {}
  using TableModel<Row>::set_rows;

 private:
  QString text(const Row& row, int column) const override { return cell_text_(row, column); }

  CellText cell_text_;
};

}  // namespace lockstep::ui
