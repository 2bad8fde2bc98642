#pragma once

#include "engine/serving/http/lazy_text.h"
#include "engine/serving/update.h"
#include "engine/serving/work.h"

namespace lockstep {

/// Words a call's answers in the form of one API. It must outlive the text that it adds to.
class CallReply {
 public:
  virtual ~CallReply() = default;

  virtual Work& work() = 0;

  /// A stream adds the events that tell of the update, if any.
  virtual void add(Update update, LazyText& text) = 0;

  /// Once every choice has ended: adds the last events, or the whole reply.
  virtual void finish(LazyText& text) = 0;
};

}  // namespace lockstep
