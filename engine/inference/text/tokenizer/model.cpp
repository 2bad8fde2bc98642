#include "engine/inference/text/tokenizer/model.h"

#include "engine/inference/text/tokenizer/byte_spelling.h"

namespace lockstep::tokens {

bool Model::spell_bytes(std::string_view character, std::vector<TokenId>& tokens) const {
  const size_t before = tokens.size();
  for (const char byte : character) {
    const auto id = find(to_byte_token(byte));
    if (!id) {
      tokens.resize(before);
      return false;
    }
    tokens.push_back(*id);
  }
  return true;
}

}  // namespace lockstep::tokens
