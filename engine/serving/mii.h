#pragma once

#include <string>
#include <vector>

#include "engine/base/json.h"
#include "engine/runtime/request.h"

namespace lockstep {

/// A call of DeepSpeed-MII's POST /mii/<name>.
struct MiiCall {
  std::vector<Request> requests;  ///< One for each prompt, which is text.
  bool full_text = false;
};

/// Whatever is wrong or unsupported is an ApiError that names the field.
MiiCall read_mii_call(const Json& body);

/// `answers` are in the order of the requests.
std::string mii_reply(const MiiCall& call, const std::vector<SequenceFinished>& answers);

}  // namespace lockstep
