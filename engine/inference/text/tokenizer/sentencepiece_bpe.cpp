#include "engine/inference/text/tokenizer/sentencepiece_bpe.h"

#include <algorithm>
#include <functional>
#include <map>

#include "engine/base/unicode/utf8.h"

namespace lockstep::tokens {

/// Encodes one word.
class SentencePieceBpe::Speller {
 public:
  Speller(const SentencePieceBpe& model, const TokenSet& avoided, std::vector<TokenId>& tokens)
      : model_(model), avoided_(avoided), tokens_(tokens) {}

  void spell(std::string_view word) {
    std::vector<uint32_t> starts{0};
    utf8::for_each(word, [&](char32_t, std::string_view bytes) { starts.push_back(starts.back() + bytes.size()); });
    const auto text = [&](int32_t first, int32_t end) {
      return word.substr(starts[first], starts[end] - starts[first]);
    };
    const auto count = static_cast<int32_t>(starts.size() - 1);
    const std::vector<int32_t> next = merge_neighbours(
        count, [&](int32_t left, int32_t right, int32_t end) { return find_union(text(left, right), text(left, end)); },
        [](int32_t, const Entry&) {});
    for (int32_t first = 0; first < count; first = next[first]) emit(text(first, next[first]));
  }

 private:
  using Role = SentencePieceModel::Role;

  const Entry* find_union(std::string_view left, std::string_view both) {
    const Entry* entry = model_.entries_.find(both);
    if (entry == nullptr || avoided_.contains(entry->id)) return nullptr;
    if (entry->role == Role::Unused) unused_cuts_[entry->id] = left.size();
    return entry->role == Role::Normal || entry->role == Role::Unused ? entry : nullptr;
  }

  void emit(std::string_view piece) {
    const Entry* entry = model_.entries_.find(piece);
    if (const auto cut = entry != nullptr ? unused_cuts_.find(entry->id) : unused_cuts_.end();
        cut != unused_cuts_.end()) {
      emit(piece.substr(0, cut->second));
      emit(piece.substr(cut->second));
      return;
    }
    if (entry != nullptr && entry->role == Role::Unused) entry = nullptr;  // A single character.
    const bool wants_bytes = entry == nullptr || avoided_.contains(entry->id);
    const bool in_bytes = wants_bytes && model_.byte_fallback_ && model_.spell_bytes(piece, tokens_);
    const bool unknown = entry == nullptr && !in_bytes;
    if (entry != nullptr && !in_bytes) tokens_.push_back(entry->id);
    if (unknown && !after_unknown_ && model_.unknown_) tokens_.push_back(*model_.unknown_);
    after_unknown_ = unknown;
  }

  const SentencePieceBpe& model_;
  const TokenSet& avoided_;
  std::vector<TokenId>& tokens_;
  /// An unused piece may be a step towards a longer one. If it is left in the end, it is cut again after these bytes.
  std::map<TokenId, size_t> unused_cuts_;
  bool after_unknown_ = false;
};

SentencePieceBpe::SentencePieceBpe(const SentencePieceModel& model)
    : entries_(model.pieces.size()), byte_fallback_(model.byte_fallback) {
  std::vector<float> scores;
  for (const SentencePieceModel::Piece& piece : model.pieces) scores.push_back(piece.score);
  std::ranges::sort(scores, std::greater());
  for (TokenId id = 0; id < std::ssize(model.pieces); ++id) {
    const auto& [text, score, role] = model.pieces[id];
    const auto rank = static_cast<int32_t>(std::ranges::lower_bound(scores, score, std::greater()) - scores.begin());
    entries_.set(text, {rank, id, role});
    if (text == model.unknown) unknown_ = id;
  }
}

std::optional<TokenId> SentencePieceBpe::find(std::string_view piece) const {
  const Entry* entry = entries_.find(piece);
  return entry != nullptr ? std::optional(entry->id) : std::nullopt;
}

void SentencePieceBpe::encode(std::string_view word, const TokenSet& avoided, std::vector<TokenId>& tokens) const {
  Speller(*this, avoided, tokens).spell(word);
}

}  // namespace lockstep::tokens
