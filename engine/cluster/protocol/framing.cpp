#include "engine/cluster/protocol/framing.h"

#include <algorithm>
#include <charconv>

#include "engine/base/error.h"
#include "engine/base/units.h"

namespace lockstep {
namespace {

constexpr std::string_view kProtocolName = "#lockstep-protocol ";
constexpr std::string_view kBlockMark = "#block ";
constexpr size_t kMaxGreetingBytes = size_t{64} << 10;
constexpr size_t kMaxLogLineBytes = 4096;
constexpr size_t kTailLines = 12;

}  // namespace

std::string stream_header() { return fmt::format("{}{}\n", kProtocolName, kProtocolVersion); }

std::string encode_block(std::string_view bytes) {
  return fmt::format("{}{}\n", kBlockMark, bytes.size()).append(bytes);
}

std::optional<std::string_view> decode_block(std::string_view frame) {
  return frame.starts_with(kBlockMark) ? std::optional(frame.substr(kBlockMark.size())) : std::nullopt;
}

std::vector<std::string> FrameReader::read(std::string_view bytes) {
  std::vector<std::string> frames;
  while (!bytes.empty()) {
    if (const size_t taken = std::min(block_bytes_left_, bytes.size()); taken > 0) {
      unfinished_ += bytes.substr(0, taken);
      bytes.remove_prefix(taken);
      block_bytes_left_ -= taken;
      if (block_bytes_left_ == 0) frames.push_back(std::exchange(unfinished_, {}));
      continue;
    }
    const size_t length = std::min(bytes.find('\n'), bytes.size());
    unfinished_ += bytes.substr(0, length);
    if (!started_ && greeting_bytes_ + unfinished_.size() > kMaxGreetingBytes) {
      throw environment_error("The login printed over {} and Lockstep did not start. Check the shell's start-up files.",
                              format_bytes(kMaxGreetingBytes));
    }
    if (unfinished_.size() > kMaxFrameBytes) {
      throw environment_error("A control message is longer than the limit of {}.", format_bytes(kMaxFrameBytes));
    }
    if (length == bytes.size()) break;
    bytes.remove_prefix(length + 1);
    if (started_ && unfinished_.starts_with(kBlockMark)) {
      start_block();
    } else if (started_) {
      frames.push_back(std::exchange(unfinished_, {}));
    } else {
      seek_header(std::exchange(unfinished_, {}));
    }
  }
  return frames;
}

void FrameReader::start_block() {
  const char* end = unfinished_.data() + unfinished_.size();
  const bool is_number = std::from_chars(unfinished_.data() + kBlockMark.size(), end, block_bytes_left_).ptr == end;
  if (!is_number || block_bytes_left_ == 0 || block_bytes_left_ > kMaxFrameBytes) {
    throw environment_error("A control message is damaged: it announces a block of {} bytes.", block_bytes_left_);
  }
  unfinished_.resize(kBlockMark.size());
  unfinished_.reserve(kBlockMark.size() + block_bytes_left_);
}

// A greeting without a final newline shares its line with the header.
void FrameReader::seek_header(std::string_view line) {
  greeting_bytes_ += line.size() + 1;
  const size_t header = line.find(kProtocolName);
  if (!line.empty() && header != 0) greeting_.emplace_back(line.substr(0, header));
  if (header == std::string_view::npos) return;
  const std::string_view version = line.substr(header + kProtocolName.size(), 20);
  if (version != std::to_string(kProtocolVersion)) {
    throw environment_error("The other side speaks version {} of the control protocol, not {}. Use one build for both.",
                            version, kProtocolVersion);
  }
  started_ = true;
}

std::vector<std::string> LogReader::read(std::string_view bytes) {
  std::vector<std::string> lines;
  for (const char byte : bytes) {
    const bool ends_line = byte == '\n' || byte == '\r';
    if (!ends_line) unfinished_ += byte;
    if (ends_line ? !unfinished_.empty() : unfinished_.size() == kMaxLogLineBytes) {
      lines.push_back(std::exchange(unfinished_, {}));
      tail_.push_back(lines.back());
      if (tail_.size() > kTailLines) tail_.erase(tail_.begin());
    }
  }
  return lines;
}

}  // namespace lockstep
