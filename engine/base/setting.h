#pragma once

#include <string>

namespace lockstep {

/// An environment variable.
struct Setting {
  std::string name;
  std::string value;  ///< May be a secret: never log it.
};

}  // namespace lockstep
