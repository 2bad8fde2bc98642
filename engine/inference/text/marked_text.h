#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

/// Text in which each byte that came from a chat message is marked. The marks follow those bytes through the chat
/// template and the normalizer, so the tokenizer can tell a special token that the template wrote from a message's
/// text.
namespace lockstep {

class MarkedView {
 public:
  /// With no marks.
  explicit MarkedView(std::string_view bytes) : bytes_(bytes) {}

  std::string_view bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  bool is_marked(size_t at) const { return at < marks_.size() && marks_[at] == kMark; }
  bool has_marks() const { return marks_.find(kMark) != std::string_view::npos; }

  MarkedView substr(size_t from, size_t count = std::string_view::npos) const {
    return {bytes_.substr(from, count), marks_.substr(std::min(from, marks_.size()), count)};
  }

  /// `inner` must lie within bytes().
  MarkedView part(std::string_view inner) const { return substr(inner.data() - bytes_.data(), inner.size()); }

 private:
  friend class MarkedText;
  static constexpr char kMark = 1;

  MarkedView(std::string_view bytes, std::string_view marks) : bytes_(bytes), marks_(marks) {}

  std::string_view bytes_;
  std::string_view marks_;
};

class MarkedText {
 public:
  MarkedText() = default;
  explicit MarkedText(std::string bytes, bool marked = false)
      : bytes_(std::move(bytes)), marks_(marked ? bytes_.size() : 0, MarkedView::kMark) {}
  explicit MarkedText(MarkedView text) : bytes_(text.bytes_), marks_(text.marks_) {}

  const std::string& bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  MarkedView view() const { return {bytes_, marks_}; }

  void append(MarkedView more) {
    if (!more.marks_.empty()) marks_.append(bytes_.size() - marks_.size(), 0).append(more.marks_);
    bytes_ += more.bytes_;
  }

  void append(std::string_view more, bool marked) {
    if (marked) marks_.append(bytes_.size() - marks_.size(), 0).append(more.size(), MarkedView::kMark);
    bytes_ += more;
  }

 private:
  std::string bytes_;
  std::string marks_;  ///< One for each byte. It may end early, so text without marks costs nothing more.
};

}  // namespace lockstep
