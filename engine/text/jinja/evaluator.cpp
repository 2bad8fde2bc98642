#include "engine/text/jinja/evaluator.h"

#include <span>
#include <utility>

#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/expression_parser.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/work.h"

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

Value loop_variable(const List& items, int64_t index) {
  const int64_t count = std::ssize(items);
  Value loop = Value::empty_namespace();
  loop.set_member("index0", Value(index));
  loop.set_member("index", Value(index + 1));
  loop.set_member("revindex0", Value(count - index - 1));
  loop.set_member("revindex", Value(count - index));
  loop.set_member("first", Value(index == 0));
  loop.set_member("last", Value(index + 1 == count));
  loop.set_member("length", Value(count));
  if (index > 0) loop.set_member("previtem", items[index - 1]);
  if (index + 1 < count) loop.set_member("nextitem", items[index + 1]);
  return loop;
}

/// The cost of counting a value's parts, or of finding one.
int64_t search_weight(const Value& value) {
  if (value.is(Kind::List)) return 0;
  return value.is(Kind::Dict) ? std::ssize(value.dict()) * 8 : value.weight();
}

class Evaluator {
 public:
  explicit Evaluator(Variables variables) {
    variables.merge(function_variables());
    scopes_.push_back(std::move(variables));
  }

  std::string render(const Block& program) {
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

  Flow run_in_scope(const Block& block, Variables scope) {
    scopes_.push_back(std::move(scope));
    const Flow flow = run(block);
    scopes_.pop_back();
    return flow;
  }

  Value capture(const Block& block) {
    std::string outer = std::exchange(output_, {});
    run_in_scope(block, {});
    return Value(std::exchange(output_, std::move(outer)));
  }

  Flow run(const Statement& statement) {
    line_ = statement.line;
    charge(kLeastWeight);
    switch (statement.kind) {
      case StatementKind::Output:
        append(output_, to_text(charged(evaluate(statement.value))));
        break;
      case StatementKind::Group:
        return run(statement.body);
      case StatementKind::If:
        return run_if(statement);
      case StatementKind::For:
        return run_for(statement);
      case StatementKind::Set:
      case StatementKind::Capture:
        assign(statement.names,
               statement.kind == StatementKind::Set ? evaluate(statement.value) : capture(statement.body));
        break;
      case StatementKind::SetMember:
        variable(statement.names[0]).set_member(statement.names[1], evaluate(statement.value));
        break;
      case StatementKind::Macro:
        macros_[statement.names[0]] = &statement;
        scopes_.back()[statement.names[0]] = Value::function(statement.names[0]);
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

  Flow run_for(const Statement& loop) {
    const Value source = evaluate(loop.value);
    List items;
    scopes_.emplace_back();
    for (Value& item : source.items()) {
      assign(loop.names, item);
      if (evaluate(loop.filter).truth()) items.push_back(std::move(item));
    }
    scopes_.pop_back();
    if (items.empty()) return run_in_scope(loop.otherwise, {});

    Flow flow = Flow::Next;
    for (int64_t index = 0; index < std::ssize(items) && flow != Flow::Break; ++index) {
      charge(int64_t{8} * kLeastWeight);
      scopes_.push_back({{"loop", loop_variable(items, index)}});
      assign(loop.names, items[index]);
      flow = run(loop.body);
      scopes_.pop_back();
    }
    return Flow::Next;
  }

  void assign(const std::vector<std::string>& names, const Value& value) {
    const List parts = names.size() == 1 ? List{value} : value.items();
    if (parts.size() != names.size()) throw bad_input("{} values cannot set {} names", parts.size(), names.size());
    charge(std::ssize(names) * kLeastWeight);
    for (size_t i = 0; i < names.size(); ++i) scopes_.back()[names[i]] = parts[i];
  }

  /// A macro sees its own scopes and the outermost one, not its caller's.
  Value variable(const std::string& name) const {
    for (size_t level = scopes_.size(); level-- > 0;) {
      if (level != 0 && level < macro_scope_) continue;
      if (const auto found = scopes_[level].find(name); found != scopes_[level].end()) return found->second;
    }
    return Value::undefined(name);
  }

  Value evaluate(const Expression& expression) {
    const Nesting nesting(depth_);
    charge(kLeastWeight);
    const auto operand = [&](size_t index) { return evaluate(expression.operands[index]); };
    switch (expression.kind) {
      case Form::Literal:
        return expression.literal;
      case Form::Variable:
        return variable(expression.name);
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
    List parts;
    for (const Expression& operand : expression.operands) parts.push_back(evaluate(operand));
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

  Value call(const Expression& expression) {
    const Value subject = evaluate(expression.operands.front());
    Arguments arguments;
    for (const Expression& argument : std::span(expression.operands).subspan(1)) {
      if (argument.keyword.empty()) {
        arguments.positional.push_back(evaluate(argument));
      } else {
        arguments.named.emplace_back(argument.keyword, evaluate(argument));
      }
    }
    // Loops often ask whether the whole conversation is defined, or how long it is.
    const bool is_glance =
        expression.operands.size() == 1 && (expression.kind == Form::Test || expression.name == "length");
    charge((is_glance ? search_weight(subject) : subject.weight()) + arguments.weight());

    if (expression.kind == Form::Test) return Value(apply_test(expression.name, subject, arguments));
    if (expression.kind == Form::Filter) return charged(apply_filter(expression.name, subject, arguments));
    if (expression.kind == Form::Method) return charged(call_method(expression.name, subject, arguments));
    const auto macro = macros_.find(subject.function_name());
    return macro != macros_.end() ? call_macro(*macro->second, arguments)
                                  : charged(call_function(subject.function_name(), arguments));
  }

  Value call_macro(const Statement& macro, const Arguments& arguments) {
    const std::vector<Expression>& defaults = macro.value.operands;
    if (arguments.positional.size() > defaults.size()) {
      throw bad_input("the macro '{}' gets too many arguments", macro.names[0]);
    }
    const size_t outer_scope = std::exchange(macro_scope_, scopes_.size());
    const int outer_line = line_;
    scopes_.emplace_back();
    for (size_t i = 0; i < defaults.size(); ++i) {
      charge(std::ssize(arguments.named));
      const std::string& name = macro.names[i + 1];
      const Value given = arguments.get(i, name);
      assign({name}, given.is(Kind::Undefined) ? evaluate(defaults[i]) : given);
    }
    Value result = capture(macro.body);
    scopes_.pop_back();
    macro_scope_ = outer_scope;
    line_ = outer_line;
    return result;
  }

  std::vector<Variables> scopes_;
  size_t macro_scope_ = 0;  ///< The first scope of the running macro.
  std::map<std::string, const Statement*> macros_;
  std::string output_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

std::string render(const Block& program, Variables variables) {
  const WorkLimit limit(kMaxWork);
  return Evaluator(std::move(variables)).render(program);
}

}  // namespace lockstep::jinja
