#include "engine/inference/text/jinja/expression_parser.h"

#include <algorithm>
#include <array>

#include "engine/base/excerpt.h"
#include "engine/inference/text/jinja/numbers.h"

namespace lockstep::jinja {
namespace {

using Form = ExpressionKind;

constexpr int kMaxSyntaxDepth = 200;

Error too_deep() { return bad_input("it nests deeper than {} levels", kMaxSyntaxDepth); }

Expression node(Form kind, std::string name, std::vector<Expression> operands) {
  Expression result{kind, std::move(name), std::move(operands)};
  for (const Expression& operand : result.operands) result.height = std::max(result.height, operand.height + 1);
  if (result.height > kMaxSyntaxDepth) throw too_deep();
  return result;
}

/// Unlike braces, this moves its arguments.
template <typename... Operands>
std::vector<Expression> gather(Operands... operands) {
  std::vector<Expression> all;
  (all.push_back(std::move(operands)), ...);
  return all;
}

Value read_number(const std::string& text) {
  if (const auto integer = parse_integer(text, 0)) return Value(*integer);
  const auto real = text.find_first_of(".eE") != std::string::npos ? parse_float(text) : std::nullopt;
  if (!real) throw bad_input("the number {} is malformed or too large", excerpt(text));
  return Value(*real);
}

Expression word_value(const std::string& word) {
  if (word == "true" || word == "True") return literal(Value(true));
  if (word == "false" || word == "False") return literal(Value(false));
  if (word == "none" || word == "None") return literal(Value());
  return variable_named(word);
}

}  // namespace

Nesting::Nesting(int& depth) : depth_(depth) {
  if (depth_ >= kMaxSyntaxDepth) throw too_deep();
  ++depth_;
}

Expression literal(Value value) { return {.literal = std::move(value)}; }

Expression variable_named(std::string name) { return node(Form::Variable, std::move(name), {}); }

Expression tuple_of(std::vector<Expression> items) { return node(Form::MakeTuple, "", std::move(items)); }

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::take() {
  const Token& token = peek();
  ++position_;
  return token;
}

const Token& ExpressionParser::expect(TokenKind kind, std::string_view description) {
  if (peek().kind != kind) throw bad_input("expected {}, found '{}'", description, excerpt(peek().text));
  return take();
}

bool ExpressionParser::sees(std::string_view text, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == TokenKind::Word || token.kind == TokenKind::Symbol) && token.text == text;
}

bool ExpressionParser::accept(std::string_view text) {
  if (!sees(text)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view text) {
  if (!accept(text)) throw bad_input("expected '{}', found '{}'", text, excerpt(peek().text));
}

template <typename Reader>
void ExpressionParser::until(std::string_view end, const Reader& read_item) {
  while (!accept(end)) {
    read_item();
    if (!sees(end)) expect(",");
  }
}

Expression ExpressionParser::expressions(Expression (ExpressionParser::*read_one)()) {
  Expression first = (this->*read_one)();
  if (!sees(",")) return first;
  std::vector<Expression> items = gather(std::move(first));
  while (accept(",") && !sees(")") && !sees("in") && !sees("=") && peek().kind != TokenKind::TagEnd) {
    items.push_back((this->*read_one)());
  }
  return tuple_of(std::move(items));
}

Expression ExpressionParser::targets() { return expressions(&ExpressionParser::target); }

Expression ExpressionParser::target() {
  const Nesting nesting(depth_);
  if (accept("(")) {
    Expression inner = targets();
    expect(")");
    return inner;
  }
  Expression variable = variable_named(name());
  if (!accept(".")) return variable;
  return node(Form::Subscript, "", gather(std::move(variable), literal(Value(name()))));
}

Expression ExpressionParser::conditional() {
  const Nesting nesting(depth_);
  Expression result = disjunction();
  while (accept("if")) {
    Expression condition = disjunction();
    Expression otherwise = accept("else") ? conditional() : literal(Value::undefined("else"));
    result = node(Form::Conditional, "", gather(std::move(condition), std::move(result), std::move(otherwise)));
  }
  return result;
}

Expression ExpressionParser::disjunction() {
  Expression result = conjunction();
  while (accept("or")) result = node(Form::Or, "", gather(std::move(result), conjunction()));
  return result;
}

Expression ExpressionParser::conjunction() {
  Expression result = negation();
  while (accept("and")) result = node(Form::And, "", gather(std::move(result), negation()));
  return result;
}

Expression ExpressionParser::negation() {
  const Nesting nesting(depth_);
  return accept("not") ? node(Form::Not, "", gather(negation())) : comparison();
}

std::string ExpressionParser::comparison_operator() {
  if (sees("not") && sees("in", 1)) {
    position_ += 2;
    return "not in";
  }
  for (const char* name : {"==", "!=", "<", "<=", ">", ">=", "in"}) {
    if (accept(name)) return name;
  }
  return {};
}

Expression ExpressionParser::comparison() {
  std::vector<Expression> operands = gather(arithmetic(0));
  for (std::string name = comparison_operator(); !name.empty(); name = comparison_operator()) {
    operands.push_back(arithmetic(0));
    operands.back().keyword = name;
  }
  return operands.size() == 1 ? std::move(operands.front()) : node(Form::Comparison, "", std::move(operands));
}

Expression ExpressionParser::arithmetic(size_t level) {
  static const std::array<std::vector<std::string_view>, 4> kLevels = {
      {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};
  if (level == kLevels.size()) return filtered(unary());
  Expression result = arithmetic(level + 1);
  while (std::ranges::any_of(kLevels.at(level), [&](std::string_view symbol) { return sees(symbol); })) {
    const std::string& symbol = take().text;
    result = node(Form::Operator, symbol, gather(std::move(result), arithmetic(level + 1)));
  }
  return result;
}

Expression ExpressionParser::unary() {
  const Nesting nesting(depth_);
  if (!sees("-") && !sees("+")) return postfix(primary());
  const std::string& sign = take().text;
  return node(Form::Operator, sign, gather(literal(Value(int64_t{0})), unary()));
}

Expression ExpressionParser::filtered(Expression subject) {
  while (sees("|") || sees("is")) {
    subject = take().text == "is" ? test(std::move(subject)) : filter(std::move(subject));
  }
  return subject;
}

Expression ExpressionParser::filter(Expression subject) {
  const std::string filter_name = name();
  return node(Form::Filter, filter_name, with_arguments(std::move(subject)));
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = accept("not");
  const std::string predicate = name();
  // One argument needs no parentheses, as in `x is divisibleby 3`.
  const TokenKind next = peek().kind;
  const bool sees_keyword = sees("and") || sees("or") || sees("if") || sees("else");
  const bool has_bare_argument = next == TokenKind::String || next == TokenKind::Number || sees("[") || sees("{") ||
                                 (next == TokenKind::Word && !sees_keyword);
  Expression result =
      node(Form::Test, predicate,
           has_bare_argument ? gather(std::move(subject), postfix(primary())) : with_arguments(std::move(subject)));
  return negated ? node(Form::Not, "", gather(std::move(result))) : std::move(result);
}

std::vector<Expression> ExpressionParser::with_arguments(Expression subject) {
  std::vector<Expression> operands = gather(std::move(subject));
  if (!accept("(")) return operands;
  until(")", [&] {
    std::string keyword;
    if (sees("=", 1)) {
      keyword = name();
      take();
    } else if (sees("*") || sees("**")) {
      keyword = take().text;
    }
    operands.push_back(conditional());
    operands.back().keyword = keyword;
  });
  return operands;
}

Expression ExpressionParser::postfix(Expression subject) {
  for (;;) {
    if (sees("(")) {
      subject = node(Form::Call, "", with_arguments(std::move(subject)));
    } else if (accept("[")) {
      subject = subscription(std::move(subject));
    } else if (!accept(".")) {
      return subject;
    } else if (sees("(", 1)) {
      const std::string method = name();
      subject = node(Form::Method, method, with_arguments(std::move(subject)));
    } else {
      Expression key = peek().kind == TokenKind::Number ? primary() : literal(Value(name()));
      subject = node(Form::Subscript, "", gather(std::move(subject), std::move(key)));
    }
  }
}

Expression ExpressionParser::subscription(Expression subject) {
  const auto bound = [&] { return sees(":") || sees("]") ? literal(Value()) : conditional(); };
  std::vector<Expression> operands = gather(std::move(subject), bound());
  const bool is_slice = accept(":");
  if (is_slice) {
    operands.push_back(bound());
    operands.push_back(accept(":") ? bound() : literal(Value()));
  }
  expect("]");
  return node(is_slice ? Form::Slice : Form::Subscript, "", std::move(operands));
}

Expression ExpressionParser::parenthesized() {
  Expression inner = sees(")") ? tuple_of({}) : expressions();
  expect(")");
  return inner;
}

Expression ExpressionParser::primary() {
  if (peek().kind == TokenKind::Word) {
    ++mentions_[peek().text];
    return word_value(take().text);
  }
  if (peek().kind == TokenKind::Number) return literal(read_number(take().text));
  if (accept("(")) return parenthesized();
  std::vector<Expression> parts;
  if (accept("[")) {
    until("]", [&] { parts.push_back(conditional()); });
    return node(Form::MakeList, "", std::move(parts));
  }
  if (accept("{")) {
    until("}", [&] {
      parts.push_back(conditional());
      expect(":");
      parts.push_back(conditional());
    });
    return node(Form::MakeDict, "", std::move(parts));
  }
  std::string text = expect(TokenKind::String, "a value").text;
  while (peek().kind == TokenKind::String) text += take().text;
  return literal(Value(std::move(text)));
}

}  // namespace lockstep::jinja
