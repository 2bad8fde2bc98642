#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/base/json.h"
#include "engine/serving/dispatcher.h"
#include "engine/serving/openai_call.h"

namespace lockstep {

/// Writes the answer to an OpenAiCall: as one object, or as server-sent events.
class OpenAiReply {
 public:
  OpenAiReply(OpenAiCall call, std::string model);

  /// Takes an update. For a streamed call it returns the events that tell of it, if any.
  std::string add(const Call::Update& update);

  /// Once every choice has finished: the last events, or the whole object.
  std::string finish() const;

 private:
  struct ScoredPiece {
    TokenScores scores;
    int64_t offset = 0;  ///< In characters of the choice's text.
  };

  /// What has not been sent yet.
  struct Choice {
    std::string text;
    std::vector<ScoredPiece> pieces;
    std::optional<SequenceFinished> end;
    int64_t characters = 0;
    bool echoed = false;
    bool begun = false;
  };

  Json envelope(Json choices) const;
  Json choice_json(int index) const;
  Json logprobs_json(const Choice& choice) const;
  Json usage_json() const;

  OpenAiCall call_;
  std::string model_;
  std::string id_;
  int64_t created_;
  std::vector<Choice> choices_;
};

/// OpenAI's {"error": {…}}, which every endpoint uses.
std::string error_json(const ApiError& error);

/// One server-sent event.
std::string stream_event(std::string_view data);

}  // namespace lockstep
