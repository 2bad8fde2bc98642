#pragma once

#include <string>
#include <vector>

#include "engine/base/json.h"
#include "engine/serving/work.h"

namespace lockstep {

/// A call of DeepSpeed-MII's POST /mii/<name>.
struct MiiCall {
  Work work;  ///< Every prompt is text, and has one answer.
  bool full_text = false;
};

/// Whatever is wrong or unsupported is an ApiError that names the field.
MiiCall read_mii_call(const Json& body);

/// `answers` are in the order of the prompts.
std::string mii_reply(const MiiCall& call, const std::vector<SequenceFinished>& answers);

}  // namespace lockstep
