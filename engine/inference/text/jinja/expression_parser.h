#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "engine/inference/text/jinja/lexer.h"
#include "engine/inference/text/jinja/syntax.h"

namespace lockstep::jinja {

/// Counts one level of a recursion while it lives, and throws when the stack would be in danger.
class Nesting {
 public:
  explicit Nesting(int& depth);
  ~Nesting() { --depth_; }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;

 private:
  int& depth_;
};

Expression literal(Value value);
Expression variable_named(std::string name);
Expression tuple_of(std::vector<Expression> items);

/// A position in a template's tokens, from which expressions are read with Jinja's precedence.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(size_t ahead = 0) const;
  const Token& take();
  const Token& expect(TokenKind kind, std::string_view description);

  /// These look for a word or a symbol.
  bool sees(std::string_view text, size_t ahead = 0) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);

  std::string name() { return expect(TokenKind::Word, "a name").text; }

  /// An expression, or several with commas between them.
  Expression expressions(Expression (ExpressionParser::*read_one)() = &ExpressionParser::conditional);
  Expression conditional();
  Expression disjunction();

  /// What `set`, `for` or `with` assigns to.
  Expression targets();

  /// One filter's name and arguments.
  Expression filter(Expression subject);

  /// How often the variable has been read so far.
  int mentions(const std::string& variable) { return mentions_[variable]; }

 private:
  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression arithmetic(size_t level);
  Expression unary();
  Expression filtered(Expression subject);
  Expression test(Expression subject);
  Expression postfix(Expression subject);
  Expression subscription(Expression subject);
  Expression primary();
  Expression parenthesized();
  Expression target();
  std::string comparison_operator();

  /// The subject and, if a parenthesis follows, the arguments in it.
  std::vector<Expression> with_arguments(Expression subject);

  /// Calls `read_item` for each item of a list with commas, up to and including `end`.
  template <typename Reader>
  void until(std::string_view end, const Reader& read_item);

  std::vector<Token> tokens_;
  std::map<std::string, int> mentions_;
  size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace lockstep::jinja
