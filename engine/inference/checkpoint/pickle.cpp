#include "engine/inference/checkpoint/pickle.h"

#include <algorithm>
#include <map>

#include "engine/base/units.h"

namespace lockstep::pickle {
namespace {

// A tensor takes about 35 steps and 150 bytes, so there is room for tens of thousands in a file.
constexpr int64_t kMaxSteps = 2'000'000;
constexpr int64_t kMaxBytes = int64_t{32} << 20;
constexpr int64_t kChunkBytes = int64_t{64} << 10;
constexpr size_t kMaxGlobalBytes = 200;
constexpr size_t kMaxArguments = 16;

/// The opcodes that protocols 2 to 5 need for a state dictionary, under their names in Python's pickletools.
// clang-format off
enum class Opcode : uint8_t {
  Proto = 0x80, Frame = 0x95, Stop = '.', Mark = '(',
  None = 'N', NewTrue = 0x88, NewFalse = 0x89, BinInt = 'J', BinInt1 = 'K', BinInt2 = 'M', Long1 = 0x8A, BinFloat = 'G',
  BinUnicode = 'X', ShortBinUnicode = 0x8C, BinString = 'T', ShortBinString = 'U', BinBytes = 'B', ShortBinBytes = 'C',
  EmptyTuple = ')', Tuple = 't', Tuple1 = 0x85, Tuple2 = 0x86, Tuple3 = 0x87,
  EmptyList = ']', Append = 'a', Appends = 'e', EmptyDict = '}', SetItem = 's', SetItems = 'u',
  EmptySet = 0x8F, AddItems = 0x90,
  BinPut = 'q', LongBinPut = 'r', Memoize = 0x94, BinGet = 'h', LongBinGet = 'j',
  Global = 'c', StackGlobal = 0x93, Reduce = 'R', NewObj = 0x81, Build = 'b', BinPersId = 'Q',
};
// clang-format on

Error too_long(const BinaryFile& file) {
  return file.damaged(fmt::format("its pickle is longer than any list of tensors: the limits are {} and {} opcodes",
                                  format_bytes(kMaxBytes), format_count(kMaxSteps)));
}

/// The bytes of a pickle, fetched in chunks, since in a legacy file only its last opcode tells where it ends.
class Input {
 public:
  Input(const BinaryFile& file, FileSpan span) : file_(file), span_(span) {}

  int64_t offset() const { return span_.offset + taken_; }

  /// Valid until the next call.
  std::string_view take(int64_t bytes) {
    if (taken_ + bytes > kMaxBytes) throw too_long(file_);
    file_.require_size(offset() + bytes);
    if (taken_ + bytes > span_.bytes) throw file_.damaged("its pickle has no end");
    if (const int64_t fetched = std::ssize(fetched_); taken_ + bytes > fetched) {
      fetched_ += file_.read({span_.offset + fetched, std::min(bytes + kChunkBytes, span_.bytes - fetched)});
    }
    taken_ += bytes;
    return std::string_view(fetched_).substr(taken_ - bytes, bytes);
  }

  template <typename Number>
  Number number() {
    return load_number<Number>(take(sizeof(Number)));
  }

  std::string line() {
    std::string text;
    for (char next = number<char>(); next != '\n'; next = number<char>()) text += next;
    return text;
  }

 private:
  const BinaryFile& file_;
  FileSpan span_;
  std::string fetched_;
  int64_t taken_ = 0;
};

class Reader {
 public:
  Reader(const BinaryFile& file, FileSpan span) : file_(file), input_(file, span) {}

  Document read() && {
    for (int64_t steps = 0; document_.root == nullptr; ++steps) {
      if (steps == kMaxSteps) throw too_long(file_);
      step(input_.number<Opcode>());
    }
    document_.end = input_.offset();
    return std::move(document_);
  }

 private:
  using Values = std::vector<const Value*>;

  void step(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      using enum Opcode;
      case Proto: input_.take(1); break;
      case Frame: input_.take(8); break;
      case Stop: document_.root = &pop(); break;
      case Mark: marks_.push_back(stack_.size()); break;

      case None: push({}); break;
      case NewTrue: push({Kind::Integer, 1}); break;
      case NewFalse: push({Kind::Integer, 0}); break;
      case BinInt: push({Kind::Integer, input_.number<int32_t>()}); break;
      case BinInt1: push({Kind::Integer, input_.number<uint8_t>()}); break;
      case BinInt2: push({Kind::Integer, input_.number<uint16_t>()}); break;
      case Long1: push_long(input_.take(input_.number<uint8_t>())); break;
      case BinFloat: push_bytes(Kind::Opaque, 8); break;
      case BinUnicode: case BinString: push_bytes(Kind::Text, input_.number<uint32_t>()); break;
      case ShortBinUnicode: case ShortBinString: push_bytes(Kind::Text, input_.number<uint8_t>()); break;
      case BinBytes: push_bytes(Kind::Opaque, input_.number<uint32_t>()); break;
      case ShortBinBytes: push_bytes(Kind::Opaque, input_.number<uint8_t>()); break;

      case EmptyTuple: case EmptyList: case EmptySet: push_sequence(0); break;
      case Tuple1: push_sequence(1); break;
      case Tuple2: push_sequence(2); break;
      case Tuple3: push_sequence(3); break;
      case Tuple: push_sequence(close_mark()); break;
      case Append: append(1); break;
      case Appends: case AddItems: append(close_mark()); break;
      case EmptyDict: push({Kind::Dictionary}); break;
      case SetItem: set_items(2); break;
      case SetItems: set_items(close_mark()); break;

      case BinPut: remember(input_.number<uint8_t>()); break;
      case LongBinPut: remember(input_.number<uint32_t>()); break;
      case Memoize: remember(memo_.size()); break;
      case BinGet: recall(input_.number<uint8_t>()); break;
      case LongBinGet: recall(input_.number<uint32_t>()); break;

      case Global: read_global(); break;
      case StackGlobal: pop_global(); break;
      case Reduce: case NewObj: note_call(); break;
      case Build: pop(); break;  // Attributes, such as a state dictionary's version numbers.
      case BinPersId: push({.kind = Kind::Persistent, .parts = pop_arguments()}); break;
      default: throw malformed(fmt::format("the unexpected opcode 0x{:02X}", static_cast<int>(opcode)));
    }
    // clang-format on
  }

  Error malformed(std::string_view what) const {
    return file_.damaged(fmt::format("its pickle has {} before byte {}", what, input_.offset()));
  }

  void push(Value value) { stack_.push_back(&document_.values.emplace_back(std::move(value))); }

  void require_values(size_t count) const {
    if (stack_.size() < count + (marks_.empty() ? 0 : marks_.back())) throw malformed("too few values");
  }

  Value& top() const {
    require_values(1);
    return *stack_.back();
  }

  const Value& pop() { return *pop_many(1).front(); }

  Values pop_many(size_t count) {
    require_values(count);
    Values values(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  /// The number of values since the mark.
  size_t close_mark() {
    if (marks_.empty()) throw malformed("no mark");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void push_bytes(Kind kind, int64_t bytes) { push({.kind = kind, .text = std::string(input_.take(bytes))}); }

  void push_long(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t)) return push({.kind = Kind::Opaque, .text = std::string(bytes)});
    int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    std::ranges::copy(bytes, reinterpret_cast<char*>(&value));
    push({Kind::Integer, value});
  }

  void push_sequence(size_t count) { push({.kind = Kind::Sequence, .parts = pop_many(count)}); }

  void append(size_t count) {
    const Values values = pop_many(count);
    if (top().kind != Kind::Sequence) throw malformed("items without a list");
    top().parts.insert(top().parts.end(), values.begin(), values.end());
  }

  void set_items(size_t count) {
    const Values values = pop_many(count);
    if (count % 2 != 0) throw malformed("a key without a value");
    top().items.insert(top().items.end(), values.begin(), values.end());
  }

  void remember(size_t key) { memo_[key] = &top(); }

  void recall(size_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) throw malformed("a reference to nothing");
    stack_.push_back(found->second);
  }

  // A call copies its name and its list of arguments, which a pickle can reuse at will, so both must be short.
  void push_global(std::string_view module, std::string_view name) {
    if (module.size() + name.size() > kMaxGlobalBytes) throw malformed("an overlong name");
    push({.kind = Kind::Global, .text = fmt::format("{}.{}", module, name)});
  }

  Values pop_arguments() {
    const Value& arguments = pop();
    if (arguments.kind != Kind::Sequence || arguments.parts.size() > kMaxArguments) throw malformed("odd arguments");
    return arguments.parts;
  }

  void read_global() {
    const std::string module = input_.line();
    push_global(module, input_.line());
  }

  void pop_global() {
    const Values words = pop_many(2);
    push_global(words[0]->text, words[1]->text);
  }

  void note_call() {
    Values arguments = pop_arguments();
    const Value& function = pop();
    if (function.kind != Kind::Global) throw malformed("a call of something without a name");
    push({.kind = Kind::Call, .text = function.text, .parts = std::move(arguments)});
  }

  const BinaryFile& file_;
  Input input_;
  Document document_;
  std::vector<Value*> stack_;
  std::vector<size_t> marks_;  ///< Heights of the stack, below which nothing may be taken.
  std::map<size_t, Value*> memo_;
};

}  // namespace

Document read(const BinaryFile& file, FileSpan span) { return Reader(file, span).read(); }

}  // namespace lockstep::pickle
