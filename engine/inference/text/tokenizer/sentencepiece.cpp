#include "engine/inference/text/tokenizer/sentencepiece.h"

#include <cmath>
#include <optional>

#include "engine/base/error.h"
#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/tokenizer/model.h"

namespace lockstep::tokens {
namespace {

using Piece = SentencePieceModel::Piece;
using Role = SentencePieceModel::Role;

// Field numbers of sentencepiece_model.proto.
enum ModelField : uint8_t { Pieces = 1, Trainer, Normalizer };
enum PieceField : uint8_t { Text = 1, Score, Type };
enum TrainerField : uint8_t { Algorithm = 3, SpaceAsSuffix = 24, ByteFallback = 35, UnkPiece = 45, BosPiece, EosPiece };
enum NormalizerField : uint8_t { Rules = 2, DummyPrefix, RemoveSpaces, EscapeSpaces };
constexpr uint64_t kBpeAlgorithm = 2;

Error damaged() { return bad_input("it is damaged or incomplete, or is not a SentencePiece model"); }

Error unsupported(std::string_view what) { return bad_input("its {} is not supported", what); }

/// A field of a protocol buffer, which holds a number or bytes.
struct Field {
  uint64_t id = 0;
  uint64_t number = 0;
  std::string_view bytes;
};

std::string_view take(std::string_view& rest, uint64_t bytes) {
  if (bytes > rest.size()) throw damaged();
  const std::string_view taken = rest.substr(0, bytes);
  rest.remove_prefix(bytes);
  return taken;
}

uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<unsigned char>(take(rest, 1).front());
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  throw damaged();
}

Field take_field(std::string_view& rest) {
  enum WireType : uint8_t { Varint = 0, Fixed64 = 1, Counted = 2, Fixed32 = 5 };
  const uint64_t tag = take_varint(rest);
  const uint64_t id = tag >> 3;
  switch (tag & 7) {
    case Varint:
      return {id, take_varint(rest)};
    case Fixed64:
      return {id, 0, take(rest, 8)};
    case Counted:
      return {id, 0, take(rest, take_varint(rest))};
    case Fixed32:
      return {id, 0, take(rest, 4)};
    default:
      throw damaged();
  }
}

std::string token_of(const Field& field) {
  if (utf8::find_invalid(field.bytes)) throw damaged();
  if (field.bytes.size() > kMaxSentencePieceBytes)
    throw bad_input("it has a token longer than {} bytes", kMaxSentencePieceBytes);
  return std::string(field.bytes);
}

float float_of(const Field& field) {
  float value = 0;
  if (field.bytes.copy(reinterpret_cast<char*>(&value), sizeof value) != sizeof value) throw damaged();
  return value;
}

Piece read_piece(std::string_view message) {
  Piece piece;
  while (!message.empty()) {
    const Field field = take_field(message);
    if (field.id == Text) piece.text = token_of(field);
    if (field.id == Score) piece.score = float_of(field);
    if (field.id == Type) piece.role = static_cast<Role>(field.number);
  }
  if (piece.text.empty() || std::isnan(piece.score)) throw damaged();
  return piece;
}

void read_trainer(std::string_view message, SentencePieceModel& model) {
  bool is_bpe = false;
  while (!message.empty()) {
    const Field field = take_field(message);
    if (field.id == Algorithm) is_bpe = field.number == kBpeAlgorithm;
    if (field.id == SpaceAsSuffix && field.number != 0) throw unsupported("option treat_whitespace_as_suffix");
    if (field.id == ByteFallback) model.byte_fallback = field.number != 0;
    if (field.id == UnkPiece) model.unknown = token_of(field);
    if (field.id == BosPiece) model.begin = token_of(field);
    if (field.id == EosPiece) model.end = token_of(field);
  }
  if (!is_bpe) throw unsupported("model_type, which is Unigram or another that is not BPE,");
}

void read_normalizer(std::string_view message, SentencePieceModel& model) {
  bool removes_spaces = true;
  while (!message.empty()) {
    const Field field = take_field(message);
    if (field.id == Rules && !field.bytes.empty()) throw unsupported("normalization rule (precompiled_charsmap)");
    if (field.id == DummyPrefix) model.adds_prefix_space = field.number != 0;
    if (field.id == RemoveSpaces) removes_spaces = field.number != 0;
    if (field.id == EscapeSpaces && field.number == 0) throw unsupported("option escape_whitespaces=false");
  }
  if (removes_spaces) throw unsupported("option remove_extra_whitespaces");
}

}  // namespace

SentencePieceModel parse_sentencepiece(std::string_view bytes) {
  // Llama 3's original file has the same name. Its first line gives "!", in base64, the rank 0.
  if (bytes.starts_with("IQ== 0")) throw bad_input("it is a tiktoken file, and the model's tokenizer.json is needed");
  SentencePieceModel model;
  std::optional<std::string_view> trainer;
  std::optional<std::string_view> normalizer;
  while (!bytes.empty()) {
    const Field field = take_field(bytes);
    if (field.id == Pieces) model.pieces.push_back(read_piece(field.bytes));
    if (model.pieces.size() > kMaxTokens) throw bad_input("it has more than {} tokens", kMaxTokens);
    if (field.id == Trainer) trainer = field.bytes;
    if (field.id == Normalizer) normalizer = field.bytes;
  }
  // They come after the pieces, so a file that was cut between two fields lacks one.
  if (model.pieces.empty() || !trainer || !normalizer) throw damaged();
  read_trainer(*trainer, model);
  read_normalizer(*normalizer, model);
  return model;
}

}  // namespace lockstep::tokens
