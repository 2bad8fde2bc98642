#pragma once

#include <QJsonObject>
#include <vector>

#include "ui/state/chat/conversation_data.h"

namespace lockstep::ui {

/// All turns of a conversation. One that is answered again or edited gains a version, and the earlier version is kept
/// with all that followed it. One line through these versions is shown.
class TurnTree {
 public:
  /// A shown turn is the one at `index` among `count` versions, oldest first.
  struct Versions {
    int index = 0;
    int count = 1;
  };

  TurnTree() = default;

  /// The document must be one that is_conversation() accepts.
  explicit TurnTree(const QJsonObject& document);
  QJsonObject to_document() const;

  const std::vector<Turn>& shown() const { return shown_; }
  Turn& turn_at(size_t place) { return shown_.at(place); }
  Turn& last() { return shown_.back(); }

  /// Makes `turn` the last that is shown: a new version at `place`, or a new turn if that is the end.
  void branch(size_t place, Turn turn);

  Versions versions(size_t place) const;

  /// Shows another version, with the turns that followed it when it was last shown.
  void show_version(size_t place, int index);

  /// Of prompts, options and replies, in all versions.
  qsizetype characters() const;

 private:
  std::vector<int> version_numbers(size_t place) const;
  void hide_from(size_t place);

  std::vector<Turn> shown_;
  std::vector<Turn> hidden_;  ///< In the order in which they were hidden.
};

bool is_conversation(const QJsonObject& document);

}  // namespace lockstep::ui
