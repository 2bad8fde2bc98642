#pragma once

#include <string>
#include <string_view>

#include "engine/base/json.h"
#include "engine/serving/http/api_error.h"
#include "engine/serving/http/lazy_text.h"
#include "engine/serving/update.h"
#include "engine/serving/work.h"

namespace lockstep {

/// OpenAI's {"error": {…}}, which all endpoints but Anthropic's use.
std::string error_json(const ApiError& error);

/// One server-sent event.
std::string stream_event(std::string_view data);

/// One whose data are `fields` and its type.
std::string named_event(std::string_view type, Json fields);

/// The text of an object that has some fields, and one more whose value is JSON text already.
std::string with_member(const Json& fields, std::string_view name, std::string_view json);

/// Words a call's answers in the form of one API. It must outlive the text that it adds to.
class CallReply {
 public:
  virtual ~CallReply() = default;

  virtual Work& work() = 0;

  /// A stream adds the events that tell of the update, if any.
  virtual void add(Update update, LazyText& text) = 0;

  /// Once every choice has ended: adds the last events, or the whole reply.
  virtual void finish(LazyText& text) = 0;

  /// The last event of a stream that fails after it has begun.
  virtual std::string failure_event(const ApiError& error) { return stream_event(error_json(error)); }
};

}  // namespace lockstep
