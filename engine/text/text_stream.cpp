#include "engine/text/text_stream.h"

#include "engine/text/stop_strings.h"
#include "engine/text/tokens/pipeline.h"

namespace lockstep {

struct TextStream::State {
  tokens::Decoder decoder;
  StopStrings stops;
};

TextStream::TextStream(const Tokenizer& tokenizer, std::vector<std::string> stop_strings, bool continues_text)
    : state_(std::make_unique<State>(State{{tokenizer.pipeline_->decoding, /*keeps_special=*/false, continues_text},
                                           StopStrings(std::move(stop_strings))})) {}

TextStream::~TextStream() = default;

std::string TextStream::push(TokenId token) { return state_->stops.push(state_->decoder.push(token)); }

bool TextStream::stopped() const { return state_->stops.found(); }

std::string TextStream::finish() {
  const std::string last = state_->stops.push(state_->decoder.finish());
  return last + state_->stops.take_held();
}

}  // namespace lockstep
