#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "engine/inference/checkpoint/binary_file.h"

/// Python's pickle format, read as a description. Nothing is imported, called or built: where Python would call a
/// function, the result is a note of its name and its arguments.
namespace lockstep::pickle {

enum class Kind : uint8_t {
  None,
  Integer,  ///< Booleans too.
  Text,
  Opaque,    ///< A float, bytes or a very large integer, left as its bytes in `text`.
  Sequence,  ///< A tuple, a list or a set.
  Dictionary,
  Global,      ///< `text` is "module.name".
  Call,        ///< Of the global `text`, with the arguments `parts`.
  Persistent,  ///< Something kept outside the pickle, which `parts` identify.
};

struct Value {
  Kind kind = Kind::None;
  int64_t integer = 0;
  std::string text;
  std::vector<const Value*> parts;
  std::vector<const Value*> items;  ///< Keys and values in turn, of a dictionary or of what a call made.
};

/// Values may be shared and may hold themselves, so they live side by side and only point at each other.
struct Document {
  std::deque<Value> values;
  const Value* root = nullptr;
  int64_t end = 0;  ///< The offset in the file after the pickle.

  Document() = default;
  Document(Document&&) = default;
};

/// Reads the pickle at the start of `span`, without recursion and in bounded memory.
Document read(const BinaryFile& file, FileSpan span);

}  // namespace lockstep::pickle
