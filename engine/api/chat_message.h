#pragma once

#include <string>

namespace lockstep {

struct ChatMessage {
  std::string role;
  std::string content;
};

}  // namespace lockstep
