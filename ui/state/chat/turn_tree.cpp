#include "ui/state/chat/turn_tree.h"

#include <QJsonArray>
#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <utility>

namespace lockstep::ui {
namespace {

constexpr const char* kShownKey = "turns";
constexpr const char* kHiddenKey = "other_turns";

QJsonArray turn_list(const std::vector<Turn>& turns) {
  QJsonArray list;
  for (const Turn& turn : turns) list.push_back(to_json(turn, static_cast<int>(list.size())));
  return list;
}

std::vector<Turn> read_turns(const QJsonValue& list) {
  std::vector<Turn> turns;
  for (const QJsonValue json : list.toArray()) turns.push_back(to_turn(json, static_cast<int>(turns.size())));
  return turns;
}

bool has_text(const Turn& turn) {
  return std::ranges::any_of(turn.replies, [](const Reply& reply) { return !reply.text.isEmpty(); });
}

}  // namespace

TurnTree::TurnTree(const QJsonObject& document)
    : shown_(read_turns(document[kShownKey])), hidden_(read_turns(document[kHiddenKey])) {}

QJsonObject TurnTree::to_document() const {
  QJsonObject document{{kShownKey, turn_list(shown_)}};
  if (!hidden_.empty()) document[kHiddenKey] = turn_list(hidden_);
  return document;
}

void TurnTree::branch(size_t place, Turn turn) {
  turn.follows = place > 0 ? shown_.at(place - 1).number : -1;
  // An attempt that gave no text is not worth a version.
  if (place + 1 == shown_.size() && last().prompt == turn.prompt && !has_text(last())) {
    turn.number = last().number;
    last() = std::move(turn);
    return;
  }
  turn.number = static_cast<int>(shown_.size() + hidden_.size());
  hide_from(place);
  shown_.push_back(std::move(turn));
}

void TurnTree::hide_from(size_t place) {
  std::ranges::move(std::span(shown_).subspan(place), std::back_inserter(hidden_));
  shown_.resize(place);
}

std::vector<int> TurnTree::version_numbers(size_t place) const {
  std::vector<int> numbers{shown_.at(place).number};
  for (const Turn& turn : hidden_) {
    if (turn.follows == shown_[place].follows) numbers.push_back(turn.number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

TurnTree::Versions TurnTree::versions(size_t place) const {
  const std::vector<int> numbers = version_numbers(place);
  return {static_cast<int>(std::ranges::find(numbers, shown_[place].number) - numbers.begin()),
          static_cast<int>(numbers.size())};
}

void TurnTree::show_version(size_t place, int index) {
  const int number = version_numbers(place).at(index);
  hide_from(place);
  std::map<int, const Turn*> latest_after;
  for (const Turn& turn : hidden_) latest_after[turn.follows] = &turn;
  std::set<int> line;
  for (const Turn* turn = &*std::ranges::find(hidden_, number, &Turn::number); turn != nullptr;
       turn = latest_after[turn->number]) {
    line.insert(shown_.emplace_back(*turn).number);
  }
  std::erase_if(hidden_, [&](const Turn& turn) { return line.contains(turn.number); });
}

qsizetype TurnTree::characters() const {
  qsizetype count = 0;
  for (const std::vector<Turn>* turns : {&shown_, &hidden_}) {
    for (const Turn& turn : *turns) {
      count += turn.prompt.size();
      for (const QString& option : turn.options) count += option.size();
      for (const Reply& reply : turn.replies) count += reply.text.size();
    }
  }
  return count;
}

// Turns are numbered from 0 without a gap, each after the one that it follows, and the shown ones form a line.
bool is_conversation(const QJsonObject& document) {
  const QJsonArray shown = document[kShownKey].toArray();
  const QJsonArray hidden = document[kHiddenKey].toArray();
  if (shown.empty() || !std::all_of(shown.begin(), shown.end(), is_turn) ||
      !std::all_of(hidden.begin(), hidden.end(), is_turn)) {
    return false;
  }
  std::set<int> numbers;
  const auto is_in_order = [&](const Turn& turn) {
    return turn.follows >= -1 && turn.follows < turn.number && turn.number < shown.size() + hidden.size() &&
           numbers.insert(turn.number).second;
  };
  int last = -1;
  for (const Turn& turn : read_turns(shown)) {
    if (turn.follows != std::exchange(last, turn.number) || !is_in_order(turn)) return false;
  }
  return std::ranges::all_of(read_turns(hidden),
                             [&](const Turn& turn) { return turn.follows != last && is_in_order(turn); });
}

}  // namespace lockstep::ui
