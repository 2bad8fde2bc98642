#include "engine/inference/text/jinja/evaluator.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "engine/inference/text/jinja/builtins.h"
#include "engine/inference/text/jinja/expression_parser.h"
#include "engine/inference/text/jinja/operators.h"
#include "engine/inference/text/jinja/print.h"
#include "engine/inference/text/jinja/scopes.h"
#include "engine/inference/text/jinja/work.h"

namespace lockstep::jinja {
namespace {

using Form = ExpressionKind;

constexpr int64_t kMaxWork = int64_t{512} << 20;

enum class Flow : uint8_t { Next, Break, Continue };

void charge(int64_t work) { WorkLimit::charge(work); }

Value charged(Value value) {
  charge(value.weight());
  return value;
}

/// The member of a recursive loop's `loop` that a call of it runs.
constexpr const char* kRecursion = "(recursion)";

void advance_loop(const Value& loop, const List& items, int64_t index) {
  charge(int64_t{8} * kLeastWeight);
  const int64_t count = std::ssize(items);
  loop.set_member("index0", Value(index));
  loop.set_member("index", Value(index + 1));
  loop.set_member("revindex0", Value(count - index - 1));
  loop.set_member("revindex", Value(count - index));
  loop.set_member("first", Value(index == 0));
  loop.set_member("last", Value(index + 1 == count));
  loop.set_member("length", Value(count));
  loop.set_member("previtem", index > 0 ? items[index - 1] : Value::undefined("previtem"));
  loop.set_member("nextitem", index + 1 < count ? items[index + 1] : Value::undefined("nextitem"));
}

/// The cost of counting a value's parts, or of finding one.
int64_t search_weight(const Value& value) {
  if (value.is(Kind::List)) return 0;
  return value.is(Kind::Dict) ? std::ssize(value.dict()) * 8 : value.weight();
}

class Evaluator {
 public:
  explicit Evaluator(Variables variables) : scopes_(std::move(variables)) {}

  MarkedText render(const Block& program) {
    try {
      run(program);
    } catch (const Refusal&) {
      throw;
    } catch (const Error& error) {
      throw error_at(line_, error.what());
    }
    return std::move(output_);
  }

 private:
  Flow run(const Block& block) {
    const Nesting nesting(depth_);
    for (const Statement& statement : block) {
      if (const Flow flow = run(statement); flow != Flow::Next) return flow;
    }
    return Flow::Next;
  }

  Flow run_in_scope(const Block& block) {
    const Scopes::Entry scope(scopes_);
    return run(block);
  }

  /// What `action` writes.
  template <typename Action>
  Value capture(const Action& action) {
    const int outer_line = line_;
    MarkedText outer = std::exchange(output_, MarkedText());
    action();
    line_ = outer_line;
    return Value(std::exchange(output_, std::move(outer)));
  }

  void write(const Value& value) { append(output_, to_text(charged(value)).text()); }

  Value function_of(const Statement& macro) const { return Value(Function{macro.names[0], &macro, scopes_.current()}); }

  /// The value of a statement that refers to its own body.
  Value evaluate_with_body(const Statement& statement) {
    Value body = statement.kind == StatementKind::Call ? function_of(statement.body.front())
                                                       : capture([&] { run_in_scope(statement.body); });
    const Scopes::Entry scope(scopes_);
    scopes_.set(kBody, std::move(body));
    return evaluate(statement.value);
  }

  Flow run(const Statement& statement) {
    line_ = statement.line;
    charge(kLeastWeight);
    switch (statement.kind) {
      case StatementKind::Output:
        write(evaluate(statement.value));
        break;
      case StatementKind::Group:
        return run(statement.body);
      case StatementKind::If:
        return run_if(statement);
      case StatementKind::For:
        return run_for(statement, evaluate(statement.value), 1);
      case StatementKind::Set:
        assign(statement.target, evaluate(statement.value));
        break;
      case StatementKind::With:
        return run_with(statement);
      case StatementKind::Capture:
        assign(statement.target, evaluate_with_body(statement));
        break;
      case StatementKind::Filter:
      case StatementKind::Call:
        write(evaluate_with_body(statement));
        break;
      case StatementKind::Macro:
        scopes_.set(statement.names[0], function_of(statement));
        break;
      case StatementKind::Break:
        return Flow::Break;
      case StatementKind::Continue:
        return Flow::Continue;
    }
    return Flow::Next;
  }

  Flow run_if(const Statement& statement) {
    for (const Statement& branch : statement.body) {
      line_ = branch.line;
      if (evaluate(branch.value).truth()) return run(branch.body);
    }
    return run(statement.otherwise);
  }

  Flow run_with(const Statement& statement) {
    const List values = evaluate_all(statement.value.operands);
    const Scopes::Entry scope(scopes_);
    for (size_t i = 0; i < values.size(); ++i) assign(statement.target.operands[i], values[i]);
    return run(statement.body);
  }

  List items_that_pass(const Statement& statement, const Value& source) {
    const Scopes::Entry scope(scopes_);
    List items;
    for (Value& item : source.items()) {
      assign(statement.target, item);
      if (evaluate(statement.filter).truth()) items.push_back(std::move(item));
    }
    return items;
  }

  Flow run_for(const Statement& statement, const Value& source, int64_t depth) {
    const List items = items_that_pass(statement, source);
    if (items.empty()) return run_in_scope(statement.otherwise);

    const Value loop = Value::empty_namespace().as(Subtype::Loop);
    loop.set_member("depth", Value(depth));
    loop.set_member("depth0", Value(depth - 1));
    if (statement.recursive) loop.set_member(kRecursion, Value(Function{"loop", &statement, scopes_.current()}));
    for (int64_t index = 0; index < std::ssize(items); ++index) {
      advance_loop(loop, items, index);
      const Scopes::Entry scope(scopes_);
      scopes_.set("loop", loop);
      assign(statement.target, items[index]);
      if (run(statement.body) == Flow::Break) break;
    }
    return Flow::Next;
  }

  void assign(const Expression& target, const Value& value) {
    if (target.kind == Form::Variable) {
      scopes_.set(target.name, value);
    } else if (target.kind == Form::Subscript) {
      const Value object = scopes_.get(target.operands[0].name);
      if (!object.is(Subtype::Plain)) throw bad_input("only a namespace's members can be set");
      object.set_member(target.operands[1].literal.string(), value);
    } else {
      const List parts = value.items();
      if (parts.size() != target.operands.size()) {
        throw bad_input("{} values cannot set {} names", parts.size(), target.operands.size());
      }
      charge(kLeastWeight);
      for (size_t i = 0; i < parts.size(); ++i) assign(target.operands[i], parts[i]);
    }
  }

  List evaluate_all(const std::vector<Expression>& expressions) {
    List values;
    for (const Expression& expression : expressions) values.push_back(evaluate(expression));
    return values;
  }

  Value evaluate(const Expression& expression) {
    const Nesting nesting(depth_);
    charge(kLeastWeight);
    const auto operand = [&](size_t index) { return evaluate(expression.operands[index]); };
    switch (expression.kind) {
      case Form::Literal:
        return expression.literal;
      case Form::Variable:
        return scopes_.get(expression.name);
      case Form::Not:
        return Value(!operand(0).truth());
      case Form::And:
      case Form::Or: {
        const Value left = operand(0);
        return left.truth() == (expression.kind == Form::Or) ? left : operand(1);
      }
      case Form::Conditional:
        return operand(operand(0).truth() ? 1 : 2);
      case Form::Comparison:
        return compare(expression.operands);
      case Form::Call:
      case Form::Method:
      case Form::Filter:
      case Form::Test:
        return call(expression);
      default:
        return combine(expression);
    }
  }

  Value compare(const std::vector<Expression>& operands) {
    Value left = evaluate(operands.front());
    for (const Expression& operand : std::span(operands).subspan(1)) {
      Value right = evaluate(operand);
      charge(left.weight() + right.weight());
      if (!apply_operator(operand.keyword, left, right).truth()) return Value(false);
      left = std::move(right);
    }
    return Value(true);
  }

  /// An expression that needs all of its operands.
  Value combine(const Expression& expression) {
    List parts = evaluate_all(expression.operands);
    if (expression.kind == Form::MakeTuple) return Value::tuple(std::move(parts));
    if (expression.kind == Form::MakeList) return Value(std::move(parts));
    if (expression.kind == Form::Operator) {
      charge(parts[0].weight() + parts[1].weight());
      return charged(apply_operator(expression.name, parts[0], parts[1]));
    }
    if (expression.kind == Form::MakeDict) {
      Dict entries;
      for (size_t i = 0; i < parts.size(); i += 2) entries.emplace_back(charged(parts[i]), parts[i + 1]);
      return Value(std::move(entries));
    }
    charge(search_weight(parts[0]) + parts[1].weight());
    if (expression.kind == Form::Subscript) return subscript(parts[0], parts[1]);
    if (parts[0].is(Kind::List)) charge(std::ssize(parts[0].list()) * kLeastWeight / 2);
    return slice(parts[0], parts[1], parts[2], parts[3]);
  }

  Arguments evaluate_arguments(std::span<const Expression> expressions) {
    Arguments arguments;
    for (const Expression& argument : expressions) {
      const Value value = evaluate(argument);
      if (argument.keyword.starts_with('*')) charge(value.weight());
      if (argument.keyword.empty()) {
        arguments.positional.push_back(value);
      } else if (argument.keyword == "*") {
        for (Value& item : value.items()) append(arguments.positional, std::move(item));
      } else if (argument.keyword == "**") {
        for (const auto& [name, entry] : value.dict()) arguments.named.emplace_back(name, entry);
      } else {
        arguments.named.emplace_back(Value(argument.keyword), value);
      }
    }
    return arguments;
  }

  Value call(const Expression& expression) {
    const Value subject = evaluate(expression.operands.front());
    const Arguments arguments = evaluate_arguments(std::span(expression.operands).subspan(1));
    if (expression.kind == Form::Call) return call_value(subject, arguments);
    if (expression.kind == Form::Method && (subject.is(Kind::Namespace) || subject.is(Kind::Dict))) {
      charge(search_weight(subject));
      const Value member = subscript(subject, Value(expression.name));
      if (member.is(Kind::Function)) return call_value(member, arguments);
    }
    // Loops often ask whether the whole conversation is defined, or how long it is.
    const bool is_glance =
        expression.operands.size() == 1 && (expression.kind == Form::Test || expression.name == "length");
    charge((is_glance ? search_weight(subject) : subject.weight()) + arguments.weight());

    if (expression.kind == Form::Test) return Value(apply_test(expression.name, subject, arguments));
    if (expression.kind == Form::Filter) return charged(apply_filter(expression.name, subject, arguments));
    return charged(call_method(expression.name, subject, arguments));
  }

  Value call_value(const Value& callee, const Arguments& arguments) {
    if (callee.is(Subtype::Joiner)) return call_joiner(callee);
    if (callee.is(Subtype::Loop)) {
      const auto recursion = callee.members().find(kRecursion);
      if (recursion == callee.members().end()) throw bad_input("a loop that calls itself must be marked 'recursive'");
      return recurse(callee, recursion->second.function(), arguments.get(0, "iterable"));
    }
    const Function& function = callee.function();
    if (function.definition == nullptr) {
      charge(arguments.weight());
      return charged(call_function(function.name, arguments));
    }
    if (function.definition->kind != StatementKind::Macro) throw bad_input("a loop is called through `loop`");
    const Scopes::Entry scope(scopes_, function.scope);
    bind(*function.definition, arguments);
    return capture([&] { run(function.definition->body); });
  }

  Value recurse(const Value& loop, const Function& recursion, const Value& items) {
    const Scopes::Entry scope(scopes_, recursion.scope);
    return capture([&] { run_for(*recursion.definition, items, loop.members().at("depth").integer() + 1); });
  }

  /// Sets a macro's parameters in the present scope.
  void bind(const Statement& macro, const Arguments& arguments) {
    const std::vector<Expression>& defaults = macro.value.operands;
    const List& positional = arguments.positional;
    Dict named = arguments.named;
    const auto take_named = [&](const std::string& name) -> std::optional<Value> {
      const auto found = std::ranges::find(named, Value(name), &Dict::value_type::first);
      if (found == named.end()) return std::nullopt;
      Value value = found->second;
      charge(std::ssize(named));
      named.erase(found);
      return value;
    };
    if (macro.takes_caller) scopes_.set("caller", take_named("caller").value_or(Value::undefined("caller")));
    for (size_t i = 0; i < defaults.size(); ++i) {
      const std::string& name = macro.names[i + 1];
      const std::optional<Value> given = i < positional.size() ? positional[i] : take_named(name);
      scopes_.set(name, given ? *given : evaluate(defaults[i]));
    }

    List others(positional.begin() + std::min(std::ssize(defaults), std::ssize(positional)), positional.end());
    if (!others.empty() && !macro.takes_varargs) {
      throw bad_input("the macro '{}' gets too many arguments", macro.names[0]);
    }
    if (!named.empty() && !macro.takes_kwargs) {
      throw bad_input("the macro '{}' takes no argument '{}'", macro.names[0], excerpt(named.front().first.string()));
    }
    if (macro.takes_varargs) scopes_.set("varargs", Value::tuple(std::move(others)));
    if (macro.takes_kwargs) scopes_.set("kwargs", Value(std::move(named)));
  }

  Scopes scopes_;
  MarkedText output_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

MarkedText render(const Block& program, Variables variables) {
  const WorkLimit limit(kMaxWork);
  variables.merge(function_variables());
  return Evaluator(std::move(variables)).render(program);
}

}  // namespace lockstep::jinja
