#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "engine/base/json_view.h"

namespace lockstep::response {

/// The types of the tools' parameters. Where a format writes strings without quotes, only they tell 2 from "2".
class ToolTypes {
 public:
  ToolTypes() = default;

  /// Takes ChatOptions::tools.
  explicit ToolTypes(std::string_view tools);

  bool empty() const { return tools_.empty(); }

  /// Turns each string among the arguments into the value that it spells, if its parameter can have that type. Where
  /// the model has written quotes, a parameter that can be a string stays one.
  std::string cast(const std::string& tool, JsonView arguments, bool strings_were_quoted) const;

 private:
  using Types = std::set<std::string>;  ///< As JSON Schema names them, or "any".

  std::map<std::string, std::map<std::string, Types>> tools_;
};

}  // namespace lockstep::response
