#include "engine/inference/text/text_stream.h"

#include <utility>
#include <vector>

#include "engine/inference/text/tokenizer/pipeline.h"

namespace lockstep {

struct TextStream::State {
  struct Special {
    size_t position;  ///< The bytes of text before it.
    std::string_view text;
  };

  const tokens::Decoding& decoding;
  tokens::Decoder decoder;
  StopStrings stops;
  bool may_stop = true;  ///< At the latest token.
  size_t decoded_bytes = 0;
  std::vector<Special> specials;
  size_t restored_bytes = 0;  ///< How far with_special_tokens() has come.
  size_t restored_specials = 0;
};

TextStream::TextStream(const Tokenizer& tokenizer, StopStrings stops, bool continues_text) {
  const tokens::Decoding& decoding = tokenizer.pipeline_->decoding;
  state_ =
      std::make_unique<State>(State{decoding, {decoding, /*keeps_special=*/false, continues_text}, std::move(stops)});
}

TextStream::~TextStream() = default;

std::string TextStream::push(TokenId token, bool may_stop) {
  state_->may_stop = may_stop;
  const auto& pieces = state_->decoding.pieces;
  if (token >= 0 && token < std::ssize(pieces) && pieces[token].special) {
    state_->specials.push_back({state_->decoded_bytes, pieces[token].text});
    return state_->stops.push_special(pieces[token].text, may_stop);
  }
  const std::string text = state_->decoder.push(token);
  state_->decoded_bytes += text.size();
  return state_->stops.push(text, may_stop);
}

bool TextStream::stopped() const { return state_->stops.found(); }

std::string_view TextStream::stop_string() const { return state_->stops.which(); }

std::string TextStream::finish() {
  const std::string last = state_->stops.push(state_->decoder.finish(), state_->may_stop);
  return last + state_->stops.take_held();
}

MarkedText TextStream::with_special_tokens(std::string_view text) {
  State& state = *state_;
  const size_t begin = std::exchange(state.restored_bytes, state.restored_bytes + text.size());
  MarkedText restored;
  size_t copied = 0;
  for (; state.restored_specials < state.specials.size(); ++state.restored_specials) {
    const auto& [position, special] = state.specials[state.restored_specials];
    if (position > state.restored_bytes) break;
    restored.append(text.substr(copied, position - begin - copied), /*marked=*/false);
    restored.append(special, /*marked=*/true);
    copied = position - begin;
  }
  restored.append(text.substr(copied), /*marked=*/false);
  return restored;
}

}  // namespace lockstep
