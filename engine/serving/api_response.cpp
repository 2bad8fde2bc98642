#include "engine/serving/api_response.h"

#include <utility>

namespace lockstep {
namespace {

/// Other clients wait while a piece is formatted.
constexpr size_t kPieceBytes = size_t{32} << 10;

class CallResponse : public std::enable_shared_from_this<CallResponse> {
 public:
  CallResponse(Dispatcher& dispatcher, std::unique_ptr<CallReply> reply, Wake wake,
               std::shared_ptr<RequestRecord> record)
      : reply_(std::move(reply)),
        record_(std::move(record)),
        call_(std::in_place, dispatcher, reply_->work(), std::move(wake)) {}

  std::optional<HttpResponse> begin() {
    const auto rest = [self = shared_from_this()] { return self->next_piece(); };
    if (streams()) {
      if (!take_update()) return std::nullopt;
      return HttpResponse{.content_type = "text/event-stream",
                          .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}},
                          .rest = rest};
    }
    while (take_update()) continue;
    if (!call_->done()) return std::nullopt;
    HttpResponse response{.body = next_piece().value()};
    if (call_) response.rest = rest;
    return response;
  }

 private:
  bool streams() const { return reply_->work().streams; }

  bool take_update() {
    std::optional<Update> update = call_->next();
    if (!update) return false;
    if (update->end) count_tokens(update->choice, *update->end);
    reply_->add(std::move(*update), text_);
    if (call_->done()) reply_->finish(text_);
    return true;
  }

  void count_tokens(int choice, const Answer& answer) {
    record_->is_answered = call_->done();
    record_->is_scored = reply_->work().options.prompt_logprobs.has_value();
    record_->generated_tokens += std::ssize(answer.tokens);
    if (choice % reply_->work().options.sequences > 0) return;  // A prompt counts once.
    record_->prompt_tokens += std::ssize(*answer.prompt_tokens);
    record_->cached_tokens += answer.cached_tokens;
  }

  std::optional<std::string> next_piece() {
    if (!call_) return std::nullopt;
    std::string piece;
    try {
      do {
        text_.fill(piece, kPieceBytes);
      } while (piece.size() < kPieceBytes && take_update());
      if (!streams() && !text_.empty()) call_->throw_if_failed();
      if (call_->done() && text_.empty()) call_.reset();
    } catch (const ApiError& error) {
      if (!streams()) throw;
      record_->stream_error = error.code;
      piece += reply_->failure_event(error);
      call_.reset();
    }
    return piece;
  }

  std::unique_ptr<CallReply> reply_;
  std::shared_ptr<RequestRecord> record_;
  LazyText text_;
  std::optional<Call> call_;  ///< Until the last piece has been given.
};

}  // namespace

PendingResponse start_response(Dispatcher& dispatcher, std::unique_ptr<CallReply> reply, Wake wake,
                               std::shared_ptr<RequestRecord> record) {
  return [response = std::make_shared<CallResponse>(dispatcher, std::move(reply), std::move(wake), std::move(record))] {
    return response->begin();
  };
}

}  // namespace lockstep
