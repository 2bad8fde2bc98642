#include <array>
#include <clocale>
#include <ctime>

#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/print.h"

namespace lockstep::jinja {
namespace {

using Function = Value (*)(const Arguments& arguments);

Value make_dict(const Arguments& arguments) {
  Dict entries = arguments.positional.empty() ? Dict() : arguments.positional.front().dict();
  for (const auto& [name, value] : arguments.named) entries.emplace_back(Value(name), value);
  return Value(std::move(entries));
}

Value make_namespace(const Arguments& arguments) {
  const Value initial = make_dict(arguments);
  Value result = Value::empty_namespace();
  for (const auto& [name, value] : initial.dict()) result.set_member(name.string(), value);
  return result;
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

Value raise_exception(const Arguments& arguments) { throw Refusal(to_text(arguments.get(0, "message"))); }

Value strftime_now(const Arguments& arguments) {
  static const auto kEnglish = ::newlocale(LC_TIME_MASK, "C", nullptr);
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  std::array<char, 256> text{};
  const size_t size =
      ::strftime_l(text.data(), text.size(), arguments.get(0, "format").string().c_str(), &local, kEnglish);
  return Value(std::string_view(text.data(), size));
}

const std::map<std::string_view, Function>& functions() {
  static const std::map<std::string_view, Function> kFunctions = {{"dict", make_dict},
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

Variables function_variables() {
  Variables variables;
  for (const auto& entry : functions()) variables.emplace(entry.first, Value::function(entry.first));
  return variables;
}

}  // namespace lockstep::jinja
