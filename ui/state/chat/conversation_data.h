#pragma once

#include <QJsonObject>
#include <vector>

#include "engine/api/request.h"
#include "ui/state/fields/fields.h"
#include "ui/state/status.h"

// What a conversation consists of, and its forms: saved, exported, and as a prompt.
namespace lockstep::ui {

enum class ReplyState : uint8_t { Open, Finished, Limited, Stopped, Failed };

struct ReplyFigures {
  int prompt_tokens = 0;
  int cached_tokens = 0;
  int drafted_tokens = 0;
  int accepted_tokens = 0;
  uint64_t seed = 0;
  double first_token_seconds = 0;
  double decode_seconds = 0;
};

struct Reply {
  QString text;  ///< Only ever grows.
  int tokens = 0;
  ReplyState state = ReplyState::Open;
  std::optional<ReplyFigures> figures;  ///< Once the job has ended it.
  QString failure;
};

/// A prompt and its answers, one for each sequence.
struct Turn {
  QString prompt;
  FieldValues options;
  QString model;
  bool chat = false;
  std::vector<Reply> replies;
  int chosen = 0;    ///< The reply that a chat carries on from.
  int number = 0;    ///< Among all turns of its conversation, in the order in which they were made.
  int follows = -1;  ///< The number of the turn before it; -1 at the start.
};

/// A reply's text, with what the model wrote between <think> and </think> apart.
struct Thought {
  QString thinking;
  QString answer;
  bool still_thinking = false;
};

Thought split_thinking(const QString& text);

/// For the last of `turns`. In a chat, earlier turns that were answered are part of it, less their thinking.
Prompt make_prompt(std::span<const Turn> turns);

/// How a reply ended, with its figures.
Status ending(const Reply& reply);

/// For the turn at `place` in a list. Its numbers are left out where they are those of that place in a single line.
QJsonObject to_json(const Turn& turn, int place);
bool is_turn(const QJsonValue& json);
Turn to_turn(const QJsonValue& json, int place);

QString to_markdown(std::span<const Turn> turns);

}  // namespace lockstep::ui
