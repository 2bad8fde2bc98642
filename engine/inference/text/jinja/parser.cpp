#include "engine/inference/text/jinja/parser.h"

#include <algorithm>
#include <utility>

#include "engine/base/unicode/utf8.h"
#include "engine/base/units.h"
#include "engine/inference/text/jinja/expression_parser.h"

namespace lockstep::jinja {
namespace {

constexpr int64_t kMaxSourceBytes = int64_t{256} << 10;

class Parser {
 public:
  explicit Parser(std::vector<Token> tokens) : in_(std::move(tokens)) {}

  Block run() {
    try {
      return block({});
    } catch (const Error& error) {
      throw error_at(in_.peek().line, error.what());
    }
  }

 private:
  void end_tag() { in_.expect(TokenKind::TagEnd, "the end of the tag"); }

  /// Reads up to the word of a tag that is one of `enders`. The last of them is the one that must come in the end.
  Block block(const std::vector<std::string_view>& enders) {
    const Nesting nesting(depth_);
    Block statements;
    while (in_.peek().kind != TokenKind::End) {
      const Token& start = in_.take();
      Statement statement{.line = start.line};
      if (start.kind == TokenKind::Text) {
        statement.value = literal(Value(start.text));
      } else if (start.kind == TokenKind::OutputStart) {
        statement.value = in_.expressions();
        end_tag();
      } else if (std::ranges::any_of(enders, [&](std::string_view word) { return in_.sees(word); })) {
        return statements;
      } else {
        read_statement(statement);
        end_tag();
      }
      statements.push_back(std::move(statement));
    }
    if (!enders.empty()) throw bad_input("the tag '{}' is missing", enders.back());
    return statements;
  }

  /// Ends the open tag, and reads on through the word `ender`.
  Block body(std::string_view ender) {
    end_tag();
    Block statements = block({ender});
    in_.take();
    return statements;
  }

  void read_statement(Statement& statement) {
    const std::string word = in_.name();
    if (word == "if") {
      read_if(statement);
    } else if (word == "for") {
      read_for(statement);
    } else if (word == "set") {
      read_set(statement);
    } else if (word == "macro") {
      read_macro(statement);
    } else if (word == "call") {
      read_call(statement);
    } else if (word == "filter") {
      statement.kind = StatementKind::Filter;
      statement.value = filters(in_.filter(variable_named(kBody)));
      statement.body = captured_body("endfilter");
    } else if (word == "with") {
      read_with(statement);
    } else if (word == "print") {
      statement.value = in_.expressions();
    } else if (word == "generation") {  // It marks the assistant's part for training.
      statement.kind = StatementKind::Group;
      statement.body = body("endgeneration");
    } else if ((word == "break" || word == "continue") && in_loop_) {
      statement.kind = word == "break" ? StatementKind::Break : StatementKind::Continue;
    } else {
      throw bad_input("the tag '{}' is out of place or not supported", word);
    }
  }

  void read_if(Statement& statement) {
    statement.kind = StatementKind::If;
    do {
      Statement branch{.kind = StatementKind::Group, .line = in_.peek().line};
      branch.value = in_.expressions();  // If it threw inside the braces, GCC 12 would destroy the wrong members.
      end_tag();
      branch.body = block({"elif", "else", "endif"});
      statement.body.push_back(std::move(branch));
    } while (in_.accept("elif"));
    if (in_.take().text == "else") statement.otherwise = body("endif");
  }

  void read_for(Statement& statement) {
    statement.kind = StatementKind::For;
    statement.target = in_.targets();
    in_.expect("in");
    statement.value = in_.expressions(&ExpressionParser::disjunction);
    statement.filter = in_.accept("if") ? in_.conditional() : literal(Value(true));
    statement.recursive = in_.accept("recursive");
    end_tag();
    const bool outer = std::exchange(in_loop_, true);
    statement.body = block({"else", "endfor"});
    in_loop_ = outer;
    if (in_.take().text == "else") statement.otherwise = body("endfor");
  }

  /// A body whose output becomes a value, and which no `break` can leave.
  Block captured_body(std::string_view ender) {
    const bool outer = std::exchange(in_loop_, false);
    Block statements = body(ender);
    in_loop_ = outer;
    return statements;
  }

  Expression filters(Expression subject) {
    while (in_.accept("|")) subject = in_.filter(std::move(subject));
    return subject;
  }

  void read_set(Statement& statement) {
    statement.target = in_.targets();
    if (in_.accept("=")) {
      statement.kind = StatementKind::Set;
      statement.value = in_.expressions();
    } else {
      statement.kind = StatementKind::Capture;
      statement.value = filters(variable_named(kBody));
      statement.body = captured_body("endset");
    }
  }

  void read_with(Statement& statement) {
    std::vector<Expression> targets;
    std::vector<Expression> values;
    while (in_.peek().kind != TokenKind::TagEnd) {
      if (!targets.empty()) in_.expect(",");
      targets.push_back(in_.targets());
      in_.expect("=");
      values.push_back(in_.conditional());
    }
    statement.kind = StatementKind::With;
    statement.target = tuple_of(std::move(targets));
    statement.value = tuple_of(std::move(values));
    statement.body = body("endwith");
  }

  void read_macro(Statement& macro) {
    macro.kind = StatementKind::Macro;
    macro.names = {in_.name()};
    in_.expect("(");
    read_parameters(macro);
    read_macro_body(macro, "endmacro");
  }

  /// The body becomes a macro, which the call passes as `caller`.
  void read_call(Statement& statement) {
    Statement caller{.kind = StatementKind::Macro, .line = statement.line, .names = {"caller"}};
    if (in_.accept("(")) read_parameters(caller);
    statement.kind = StatementKind::Call;
    statement.value = in_.conditional();
    if (statement.value.kind != ExpressionKind::Call && statement.value.kind != ExpressionKind::Method) {
      throw bad_input("the tag 'call' needs a call");
    }
    statement.value.operands.push_back(variable_named(kBody));
    statement.value.operands.back().keyword = "caller";
    read_macro_body(caller, "endcall");
    statement.body.push_back(std::move(caller));
  }

  void read_parameters(Statement& macro) {
    while (!in_.accept(")")) {
      macro.names.push_back(in_.name());
      macro.value.operands.push_back(in_.accept("=") ? in_.conditional()
                                                     : literal(Value::undefined(macro.names.back())));
      if (!in_.sees(")")) in_.expect(",");
    }
  }

  void read_macro_body(Statement& macro, std::string_view ender) {
    const int varargs = in_.mentions("varargs");
    const int kwargs = in_.mentions("kwargs");
    const int caller = in_.mentions("caller");
    macro.body = captured_body(ender);
    macro.takes_varargs = in_.mentions("varargs") > varargs;
    macro.takes_kwargs = in_.mentions("kwargs") > kwargs;
    macro.takes_caller = in_.mentions("caller") > caller;
  }

  ExpressionParser in_;
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source) {
  if (std::ssize(source) > kMaxSourceBytes) throw bad_input("it is longer than {}", format_bytes(kMaxSourceBytes));
  if (utf8::find_invalid(source)) throw bad_input("it is not UTF-8");
  return Parser(tokenize(source)).run();
}

}  // namespace lockstep::jinja
