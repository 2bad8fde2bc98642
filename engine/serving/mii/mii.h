#pragma once

#include <utility>
#include <vector>

#include "engine/serving/call_reply.h"
#include "engine/serving/parameters.h"

namespace lockstep {

/// A call of DeepSpeed-MII's POST /mii/<name>.
struct MiiCall {
  Work work;  ///< Every prompt is text, and has one answer.
  bool full_text = false;
};

/// Whatever is wrong or unsupported is an ApiError that names the field.
MiiCall read_mii_call(Parameters parameters);

class MiiReply final : public CallReply {
 public:
  explicit MiiReply(MiiCall call) : call_(std::move(call)), ends_(call_.work.choices()) {}

  Work& work() override { return call_.work; }
  void add(Update update, LazyText& text) override;
  void finish(LazyText& text) override;

 private:
  MiiCall call_;
  std::vector<Update> ends_;  ///< In the order of the prompts.
};

}  // namespace lockstep
