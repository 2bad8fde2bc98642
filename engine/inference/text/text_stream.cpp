#include "engine/inference/text/text_stream.h"

#include <utility>

#include "engine/inference/text/tokenizer/pipeline.h"

namespace lockstep {

struct TextStream::State {
  const tokens::Decoding& decoding;
  tokens::Decoder decoder;
  StopStrings stops;
  bool may_stop = true;  ///< At the latest token.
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
    return state_->stops.push_special(pieces[token].text, may_stop);
  }
  return state_->stops.push(state_->decoder.push(token), may_stop);
}

bool TextStream::stopped() const { return state_->stops.found(); }

std::string TextStream::finish() {
  const std::string last = state_->stops.push(state_->decoder.finish(), state_->may_stop);
  return last + state_->stops.take_held();
}

}  // namespace lockstep
