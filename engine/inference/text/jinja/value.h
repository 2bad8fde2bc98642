#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "engine/inference/text/marked_text.h"

/// The part of Jinja that chat templates use. A template comes with a downloaded model, so it is not trusted: what is
/// malformed, unsupported or beyond a limit throws bad input, as a clause that callers put into a sentence.
///
/// Strings keep the marks of a message's bytes. Whatever makes one string of another must pass them on: it reads
/// Value::text(), and uses Value::string() only to look at the bytes.
namespace lockstep::jinja {

/// In the order of Value's alternatives.
enum class Kind : uint8_t { Undefined, None, Boolean, Integer, Float, String, List, Dict, Namespace, Function };

/// Python types that are stored as one of the kinds, and differ from it in a few rules.
enum class Subtype : uint8_t {
  Plain,
  Markup,     ///< A string that escapes the HTML in what is added to it.
  Tuple,      ///< A list.
  Group,      ///< A tuple from `groupby`, with the members `grouper` and `list`.
  Generator,  ///< A list that is true even when it is empty.
  Loop,       ///< A namespace, as are the next two.
  Cycler,
  Joiner,
};

struct Statement;

/// A built-in function, or else a statement to run together with the scope in which it was defined.
struct Function {
  std::string name;
  const Statement* definition = nullptr;
  int64_t scope = 0;
};

class Value;
using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;  ///< In the order of insertion.
using Variables = std::map<std::string, Value, std::less<>>;

/// The weight of a value without contents.
constexpr int kLeastWeight = 64;

/// A Python value. Copies are cheap, and only a namespace can change.
class Value {
 public:
  /// None.
  Value() : content_(nullptr) {}
  explicit Value(bool truth) : content_(truth) {}
  explicit Value(int64_t integer) : content_(integer) {}
  explicit Value(double real) : content_(real) {}
  explicit Value(MarkedText text);
  explicit Value(MarkedView text) : Value(MarkedText(text)) {}
  explicit Value(std::string text) : Value(MarkedText(std::move(text))) {}
  explicit Value(std::string_view text) : Value(std::string(text)) {}
  explicit Value(const char* text) : Value(std::string(text)) {}
  explicit Value(List items);
  explicit Value(Dict entries);
  explicit Value(Function function);

  /// `name` is what was looked for.
  static Value undefined(std::string_view name);
  static Value empty_namespace();
  static Value tuple(List items) { return Value(std::move(items)).as(Subtype::Tuple); }
  static Value generator(List items) { return Value(std::move(items)).as(Subtype::Generator); }

  Value as(Subtype subtype) const;
  Subtype subtype() const { return subtype_; }
  bool is(Subtype wanted) const { return subtype_ == wanted; }
  bool is_tuple() const { return is(Subtype::Tuple) || is(Subtype::Group); }

  Kind kind() const { return static_cast<Kind>(content_.index()); }
  bool is(Kind wanted) const { return kind() == wanted; }
  bool is_integral() const { return is(Kind::Integer) || is(Kind::Boolean); }
  bool is_number() const { return is_integral() || is(Kind::Float); }
  bool is_absent() const { return is(Kind::Undefined) || is(Kind::None); }
  bool truth() const;

  /// Each of these throws if the value is of another kind.
  int64_t integer() const;
  double number() const;
  const std::string& string() const;
  MarkedView text() const;
  const List& list() const;
  const Dict& dict() const;
  const Variables& members() const;
  const Function& function() const;
  void set_member(const std::string& name, Value value) const;

  /// What a `for` loop visits: a list's items, a dictionary's keys, a string's characters.
  List items() const;

  /// A dictionary's entry, or null.
  const Value* find(const Value& key) const;

  /// About the bytes that the value would take if it shared nothing. It bounds the time of any walk through it.
  int64_t weight() const { return weight_; }

  /// "a list", "the undefined 'tools'".
  std::string describe() const;

  bool operator==(const Value& other) const;

 private:
  struct Undefined {
    std::string name;
  };

  template <typename T>
  const T& expect(const char* wanted) const;
  void contain(const Value& part);

  std::variant<std::shared_ptr<const Undefined>, std::nullptr_t, bool, int64_t, double,
               std::shared_ptr<const MarkedText>, std::shared_ptr<const List>, std::shared_ptr<const Dict>,
               std::shared_ptr<Variables>, std::shared_ptr<const Function>>
      content_;
  int32_t weight_ = kLeastWeight;
  int16_t depth_ = 0;
  Subtype subtype_ = Subtype::Plain;
  bool holds_namespace_ = false;  ///< It is one, or has one among its parts.
};

/// Throws if a value of this weight would be too large. Whatever can outgrow its input asks before it grows.
void check_weight(int64_t weight);
void append(MarkedText& text, MarkedView more);
void append(MarkedText& text, std::string_view more, bool marked = false);
void append(List& items, Value item);

/// The position of an argument that has none.
constexpr size_t kByNameOnly = SIZE_MAX;

/// The arguments of a call.
struct Arguments {
  List positional;
  Dict named;  ///< By strings, which keep their marks when they pass through `**`.

  /// The argument at this position or with this name, or else the undefined value.
  Value get(size_t position, std::string_view name) const;
  Value get(size_t position, std::string_view name, const Value& fallback) const;

  /// An integer that may also be left out or none.
  int64_t integer(size_t position, std::string_view name, int64_t fallback) const;

  int64_t weight() const;
};

}  // namespace lockstep::jinja
