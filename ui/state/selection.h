#pragma once

#include <QObject>
#include <optional>
#include <utility>

namespace lockstep::ui {

/// The rank that the user has chosen. Every view of ranks shows it, and can change it.
class Selection : public QObject {
  Q_OBJECT

 public:
  std::optional<int> rank() const { return rank_; }

  void select(std::optional<int> rank) {
    if (std::exchange(rank_, rank) != rank) Q_EMIT changed();
  }

 Q_SIGNALS:
  void changed();

 private:
  std::optional<int> rank_;
};

}  // namespace lockstep::ui
