#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep {

inline constexpr int kProtocolVersion = 9;
inline constexpr size_t kMaxFrameBytes = size_t{32} << 20;

/// A frame up to this length is within the limit on values of JSON too.
inline constexpr size_t kSafeFrameBytes = size_t{8} << 20;

/// What each side writes first: a line that names the protocol and its version. Frames follow, a line of JSON each.
std::string stream_header();

/// A frame of raw bytes, for the content of files: a line with their number, and then the bytes.
std::string encode_block(std::string_view bytes);

/// The bytes, if a FrameReader's frame is such a block.
std::optional<std::string_view> decode_block(std::string_view frame);

/// Cuts a stream into frames, however its bytes arrive.
class FrameReader {
 public:
  /// The frames that `bytes` complete, without their newlines. Another version of the protocol, a frame that is too
  /// long, or no header within 64 KiB, is an environment error, after which the stream is useless.
  std::vector<std::string> read(std::string_view bytes);

  /// The lines that came before the header, such as a login shell's greeting. Each is returned once.
  std::vector<std::string> take_greeting() { return std::exchange(greeting_, {}); }

 private:
  void seek_header(std::string_view line);
  void start_block();

  bool started_ = false;
  size_t block_bytes_left_ = 0;
  size_t greeting_bytes_ = 0;
  std::vector<std::string> greeting_;
  std::string unfinished_;
};

/// Cuts a log into lines of bounded length, and remembers the last few.
class LogReader {
 public:
  /// The lines that `bytes` complete, without blank ones.
  std::vector<std::string> read(std::string_view bytes);

  /// At the end of the log: a last line that had no newline, if any.
  std::vector<std::string> finish() { return read("\n"); }

  const std::vector<std::string>& tail() const { return tail_; }

 private:
  std::string unfinished_;
  std::vector<std::string> tail_;
};

}  // namespace lockstep
