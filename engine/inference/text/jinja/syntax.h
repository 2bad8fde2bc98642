#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/inference/text/jinja/value.h"

namespace lockstep::jinja {

/// The comments list each kind's operands.
enum class ExpressionKind : uint8_t {
  Literal,
  Variable,
  MakeList,     ///< The items.
  MakeTuple,    ///< The items.
  MakeDict,     ///< Keys and values in turn.
  Subscript,    ///< Object, key.
  Slice,        ///< Object, start, stop, step.
  Operator,     ///< Left, right.
  Comparison,   ///< Two or more, as in `a < b <= c`.
  And,          ///< Left, right.
  Or,           ///< Left, right.
  Not,          ///< The operand.
  Conditional,  ///< Condition, value if true, value if false.
  Call,         ///< The function, then the arguments.
  Method,       ///< The subject, then the arguments.
  Filter,       ///< The subject, then the arguments.
  Test,         ///< The subject, then the arguments.
};

struct Expression {
  ExpressionKind kind = ExpressionKind::Literal;
  std::string name;  ///< Of the variable, operator, method, filter or test.
  std::vector<Expression> operands;
  Value literal;
  /// The name by which this is passed as an argument, "*" or "**" if it holds several, or the comparison to its left.
  std::string keyword;
  int height = 1;
};

enum class StatementKind : uint8_t {
  Output,   ///< Writes `value`.
  Group,    ///< Runs `body`.
  If,       ///< Runs the first statement of `body` whose `value` is true; if none is, `otherwise`.
  For,      ///< Runs `body` with `target` set to each item of `value` that passes `filter`; if none does, `otherwise`.
  Set,      ///< Sets `target` to `value`.
  With,     ///< Runs `body` in a scope of its own, with `target` set to `value`.
  Capture,  ///< Sets `target` to `value`, for which kBody is what `body` writes.
  Filter,   ///< Writes `value`, for which kBody is what `body` writes.
  Macro,    ///< Defines `names[0]`, whose parameters are the other names and have the operands of `value` as defaults.
  Call,     ///< Writes `value`, for which kBody is the macro that is the only statement of `body`.
  Break,
  Continue,
};

/// A variable that no template can name.
constexpr const char* kBody = "(body)";

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  StatementKind kind = StatementKind::Output;
  int line = 1;
  std::vector<std::string> names;
  Expression target;  ///< A variable, a namespace's member as a subscript, or a tuple of targets.
  Expression value;
  Expression filter;
  Block body;
  Block otherwise;
  bool recursive = false;      ///< Of a loop.
  bool takes_varargs = false;  ///< Of a macro, which takes further arguments if its body mentions them.
  bool takes_kwargs = false;
  bool takes_caller = false;
};

}  // namespace lockstep::jinja
