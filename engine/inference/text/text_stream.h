#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/inference/text/stop_strings.h"
#include "engine/inference/text/tokenizer.h"

namespace lockstep {

/// Turns generated tokens into text as they come, without special tokens. It holds back an unfinished character, and
/// whatever may be the start of a stop string, so the pieces add up to the text that decoding at once would give.
class TextStream {
 public:
  /// `continues_text` is true after a plain prompt, where a first token's leading space belongs to the text, and
  /// false for a chat reply, which starts a text of its own.
  TextStream(const Tokenizer& tokenizer, StopStrings stops, bool continues_text);
  ~TextStream();

  /// The text that is now certain. Unless `may_stop`, a stop string that the token completes is ordinary text.
  std::string push(TokenId token, bool may_stop = true);

  /// A stop string has appeared. Neither it nor anything after it is ever returned.
  bool stopped() const;

  /// That string, or else empty.
  std::string_view stop_string() const;

  /// What was still held back.
  std::string finish();

  /// Puts the special tokens back into the text, and marks them. It must be given all that push() and finish() return,
  /// in order.
  MarkedText with_special_tokens(std::string_view text);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
