#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/setting.h"

namespace lockstep {

/// The variables of this process.
std::vector<Setting> own_environment();

/// Whether a variable's name has TOKEN, KEY, SECRET, PASS or the like in it, in either case.
bool is_secret_name(std::string_view name);

/// Takes secrets out of text that is to be shown or stored. Any thread may use it.
class Secrets {
 public:
  /// Learns the values of the variables with secret names, and the credentials inside any of them.
  explicit Secrets(std::span<const Setting> variables = {});

  /// Puts "[secret]" in the place of what it has learnt, and of whatever has the form of a credential: the login in a
  /// URL, the value after a name such as `api_key=` or `--password`, a bearer token, or a token of the model hub.
  std::string redact(std::string_view text) const;

 private:
  void learn(std::string_view value);

  std::vector<std::string> values_;
};

}  // namespace lockstep
