#include <array>
#include <clocale>
#include <ctime>

#include "engine/inference/text/jinja/builtins.h"
#include "engine/inference/text/jinja/print.h"

namespace lockstep::jinja {
namespace {

using GlobalFunction = Value (*)(const Arguments& arguments);

Value make_dict(const Arguments& arguments) {
  const Value source = arguments.get(0, "");
  Dict entries = source.is(Kind::Dict) ? source.dict() : Dict();
  for (const Value& pair : source.is(Kind::Dict) ? List() : source.items()) {
    const List parts = pair.items();
    if (parts.size() != 2) throw bad_input("an entry of a dictionary has {} parts", parts.size());
    entries.emplace_back(parts[0], parts[1]);
  }
  entries.insert(entries.end(), arguments.named.begin(), arguments.named.end());
  return Value(std::move(entries));
}

Value make_namespace(const Arguments& arguments) {
  const Value initial = make_dict(arguments);
  Value result = Value::empty_namespace();
  for (const auto& [name, value] : initial.dict()) result.set_member(name.string(), value);
  return result;
}

Value make_cycler(const Arguments& arguments) {
  if (arguments.positional.empty()) throw bad_input("a cycler needs an item");
  Value cycler = Value::empty_namespace().as(Subtype::Cycler);
  cycler.set_member("items", Value::tuple(arguments.positional));
  call_method("reset", cycler, {});
  return cycler;
}

Value make_joiner(const Arguments& arguments) {
  Value joiner = Value::empty_namespace().as(Subtype::Joiner);
  joiner.set_member("sep", arguments.get(0, "sep", Value(", ")));
  joiner.set_member("used", Value(false));
  return joiner;
}

Value range(const Arguments& arguments) {
  const bool has_start = arguments.positional.size() > 1;
  const int64_t stop = arguments.get(has_start ? 1 : 0, "stop").integer();
  const int64_t step = arguments.get(2, "step", Value(int64_t{1})).integer();
  if (step == 0) throw bad_input("a range has a step of zero");
  List numbers;
  for (int64_t next = has_start ? arguments.positional[0].integer() : 0; step > 0 ? next < stop : next > stop;) {
    append(numbers, Value(next));
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return Value(std::move(numbers));
}

Value raise_exception(const Arguments& arguments) { throw Refusal(to_text(arguments.get(0, "message")).string()); }

Value strftime_now(const Arguments& arguments) {
  static const auto kEnglish = ::newlocale(LC_TIME_MASK, "C", nullptr);
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  std::array<char, 256> text{};
  const Value format = arguments.get(0, "format");
  const size_t size = ::strftime_l(text.data(), text.size(), format.string().c_str(), &local, kEnglish);
  return Value(MarkedText(std::string(text.data(), size), format.text().has_marks()));
}

const std::map<std::string_view, GlobalFunction>& functions() {
  static const std::map<std::string_view, GlobalFunction> kFunctions = {{"cycler", make_cycler},
                                                                        {"dict", make_dict},
                                                                        {"joiner", make_joiner},
                                                                        {"namespace", make_namespace},
                                                                        {"raise_exception", raise_exception},
                                                                        {"range", range},
                                                                        {"strftime_now", strftime_now}};
  return kFunctions;
}

}  // namespace

Value call_function(std::string_view name, const Arguments& arguments) {
  return look_up(functions(), "function", name)(arguments);
}

Value call_joiner(const Value& joiner) {
  const bool used = joiner.members().at("used").truth();
  joiner.set_member("used", Value(true));
  return used ? joiner.members().at("sep") : Value("");
}

Variables function_variables() {
  Variables variables;
  for (const auto& entry : functions()) variables.emplace(entry.first, Value(Function{std::string(entry.first)}));
  return variables;
}

}  // namespace lockstep::jinja
