#include "ui/state/chat/conversation_data.h"

#include <QJsonArray>
#include <algorithm>

#include "engine/base/units.h"
#include "ui/state/fields/sampling_fields.h"
#include "ui/state/text.h"

namespace lockstep::ui {
namespace {

/// Each gets widgets of its own, and no request has more sequences.
constexpr qsizetype kMostReplies = 1024;

/// By ReplyState.
QStringList state_names() { return {"open", "stop", "length", "cancelled", "failed"}; }

QJsonObject to_json(const Reply& reply) {
  QJsonObject json{
      {"text", reply.text}, {"tokens", reply.tokens}, {"ending", state_names().at(static_cast<int>(reply.state))}};
  if (!reply.failure.isEmpty()) json["failure"] = reply.failure;
  if (const std::optional<ReplyFigures>& figures = reply.figures) {
    json["figures"] = QJsonObject{{"prompt_tokens", figures->prompt_tokens},
                                  {"cached_tokens", figures->cached_tokens},
                                  {"drafted_tokens", figures->drafted_tokens},
                                  {"accepted_tokens", figures->accepted_tokens},
                                  {"seed", QString::number(figures->seed)},  // A JSON number would lose digits.
                                  {"first_token_seconds", figures->first_token_seconds},
                                  {"decode_seconds", figures->decode_seconds}};
  }
  return json;
}

bool is_reply(const QJsonValue& json) {
  return json["text"].isString() && state_names().contains(json["ending"].toString());
}

Reply to_reply(const QJsonValue& json) {
  Reply reply{.text = json["text"].toString(),
              .tokens = json["tokens"].toInt(),
              .state = static_cast<ReplyState>(state_names().indexOf(json["ending"].toString())),
              .failure = json["failure"].toString()};
  if (reply.state == ReplyState::Open) {
    reply.state = ReplyState::Failed;
    reply.failure = "The window was closed.";
  }
  if (const QJsonValue figures = json["figures"]; figures.isObject()) {
    reply.figures = {figures["prompt_tokens"].toInt(),         figures["cached_tokens"].toInt(),
                     figures["drafted_tokens"].toInt(),        figures["accepted_tokens"].toInt(),
                     figures["seed"].toString().toULongLong(), figures["first_token_seconds"].toDouble(),
                     figures["decode_seconds"].toDouble()};
  }
  return reply;
}

}  // namespace

Thought split_thinking(const QString& text) {
  const QString opening = "<think>";
  const QString closing = "</think>";
  const qsizetype first = std::ranges::find_if_not(text, [](QChar c) { return c.isSpace(); }) - text.begin();
  const bool opened = QStringView(text).mid(first).startsWith(opening);
  const qsizetype begin = opened ? first + opening.size() : 0;
  const qsizetype end = text.indexOf(closing);
  if (end < 0) return opened ? Thought{text.mid(begin).trimmed(), {}, true} : Thought{{}, text};
  // Some templates write the opening tag themselves. An answer that only mentions the tags has them both.
  if (!opened && QStringView(text).first(end).contains(opening)) return {{}, text};
  qsizetype answer = end + closing.size();
  while (answer < text.size() && text[answer].isSpace()) ++answer;
  return {text.mid(begin, end - begin).trimmed(), text.mid(answer)};
}

Prompt make_prompt(std::span<const Turn> turns) {
  const Turn& last = turns.back();
  if (!last.chat) return last.prompt.toStdString();
  std::vector<ChatMessage> messages;
  if (const QString system = last.options.value(kSystemPrompt); !system.trimmed().isEmpty()) {
    messages.push_back({"system", system.toStdString()});
  }
  for (const Turn& turn : turns.first(turns.size() - 1)) {
    const Reply& reply = turn.replies.at(turn.chosen);
    const QString answer = split_thinking(reply.text).answer;
    if (!turn.chat || reply.state == ReplyState::Failed || answer.isEmpty()) continue;
    messages.push_back({"user", turn.prompt.toStdString()});
    messages.push_back({"assistant", answer.toStdString()});
  }
  messages.push_back({"user", last.prompt.toStdString()});
  return messages;
}

Status ending(const Reply& reply) {
  if (reply.state == ReplyState::Failed) return {Icon::Cross, Tone::Bad, "Not finished", reply.failure};
  Status status{Icon::Check, Tone::Muted, reply.state == ReplyState::Limited ? "Token limit reached" : "Finished"};
  if (reply.state == ReplyState::Stopped) status = {Icon::Stop, Tone::Muted, "Stopped"};
  if (!reply.figures) return status;
  const ReplyFigures& figures = *reply.figures;
  status.detail = phrase("{} in{}, {} out", counted(figures.prompt_tokens, "token"),
                         figures.cached_tokens > 0 ? fmt::format(" ({} cached)", figures.cached_tokens) : "",
                         format_count(reply.tokens));
  if (reply.tokens > 0) status.detail += phrase(" · first in {:.2f} s", figures.first_token_seconds);
  if (reply.tokens > 1 && figures.decode_seconds > 0) {
    status.detail += phrase(" · {:.1f} tok/s", (reply.tokens - 1) / figures.decode_seconds);
  }
  if (figures.drafted_tokens > 0) {
    status.detail += phrase(" · {} of {} drafts accepted", figures.accepted_tokens, figures.drafted_tokens);
  }
  status.detail += phrase(" · seed {}", figures.seed);
  return status;
}

QJsonObject to_json(const Turn& turn, int place) {
  QJsonArray replies;
  for (const Reply& reply : turn.replies) replies.push_back(to_json(reply));
  QJsonObject json{{"prompt", turn.prompt}, {"options", to_json(turn.options)},
                   {"model", turn.model},   {"chat", turn.chat},
                   {"replies", replies},    {"chosen", turn.chosen}};
  if (turn.number != place) json["number"] = turn.number;
  if (turn.follows != place - 1) json["follows"] = turn.follows;
  return json;
}

bool is_turn(const QJsonValue& json) {
  const QJsonArray replies = json["replies"].toArray();
  const int chosen = json["chosen"].toInt(-1);
  return json["prompt"].isString() && chosen >= 0 && chosen < replies.size() && replies.size() <= kMostReplies &&
         std::all_of(replies.begin(), replies.end(), is_reply);
}

Turn to_turn(const QJsonValue& json, int place) {
  Turn turn{.prompt = json["prompt"].toString(),
            .options = to_fields(json["options"]),
            .model = json["model"].toString(),
            .chat = json["chat"].toBool(),
            .chosen = json["chosen"].toInt(),
            .number = json["number"].toInt(place),
            .follows = json["follows"].toInt(place - 1)};
  for (const QJsonValue reply : json["replies"].toArray()) turn.replies.push_back(to_reply(reply));
  return turn;
}

QString to_markdown(std::span<const Turn> turns) {
  QString text;
  QString system;
  for (const Turn& turn : turns) {
    if (const QString now = turn.options.value(kSystemPrompt); turn.chat && now != system) {
      system = now;
      text += "## System\n\n" + system + "\n\n";
    }
    text += "## Prompt\n\n" + turn.prompt + "\n\n";
    int number = 0;
    for (const Reply& reply : turn.replies) {
      const Status status = reply.state == ReplyState::Open ? Status{.word = "Still being written"} : ending(reply);
      text += "## " + turn.model + (turn.replies.size() > 1 ? phrase(", sequence {}", ++number) : QString()) + "\n\n" +
              reply.text + "\n\n*" + one_line(status) + "*\n\n";
    }
  }
  return text;
}

}  // namespace lockstep::ui
