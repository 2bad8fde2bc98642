#include "engine/serving/http/http_message.h"

#include <cstdint>
#include <new>

#include <fmt/format.h>
#include <zlib.h>

#include "engine/base/strings.h"
#include "engine/base/units.h"

namespace lockstep {
namespace {

constexpr size_t kMaxHeadLineBytes = size_t{8} << 10;

}  // namespace

std::optional<size_t> HeadScanner::scan(std::string_view input) {
  while (scanned_ < input.size()) {
    const size_t newline = input.find('\n', scanned_);
    scanned_ = newline == std::string_view::npos ? input.size() : newline + 1;
    const std::string_view line = input.substr(line_start_, scanned_ - line_start_);
    has_long_line_ = has_long_line_ || line.size() > kMaxHeadLineBytes;
    if (has_long_line_ && line_start_ == 0) {
      throw ApiError(
          HttpStatus::UriTooLong, "path_too_long",
          fmt::format("The request's first line is longer than the limit of {}.", format_bytes(kMaxHeadLineBytes)));
    }
    if (scanned_ > kMaxHeadBytes) {
      throw ApiError(HttpStatus::HeadTooLarge, "head_too_large",
                     fmt::format("The request's head is longer than the limit of {}.", format_bytes(kMaxHeadBytes)));
    }
    if (line == "\r\n" || line == "\n") {
      if (has_long_line_) throw malformed_head();
      return scanned_;
    }
    if (line.ends_with('\n')) line_start_ = scanned_;
  }
  return std::nullopt;
}

std::string path_of_target(std::string_view target) {
  return percent_decoded(target.substr(0, target.find_first_of("?#")));
}

std::string decompress_body(std::string_view body, size_t max_bytes) {
  constexpr int kGzipOrZlibHeader = 32;
  std::string text(max_bytes + 1, '\0');
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(body.data())),
                  .avail_in = static_cast<uInt>(body.size()),
                  .next_out = reinterpret_cast<Bytef*>(text.data()),
                  .avail_out = static_cast<uInt>(text.size())};
  if (inflateInit2(&stream, MAX_WBITS + kGzipOrZlibHeader) != Z_OK) throw std::bad_alloc();
  const bool is_whole = inflate(&stream, Z_FINISH) == Z_STREAM_END && stream.avail_in == 0;
  text.resize(stream.total_out);
  inflateEnd(&stream);
  if (text.size() > max_bytes) throw body_too_large(max_bytes);
  if (!is_whole) throw damaged_body();
  return text;
}

ApiError malformed_head() {
  return {HttpStatus::BadRequest, "malformed_request",
          fmt::format("The request's head is not HTTP/1.1, is cut off, or has a line longer than {}.",
                      format_bytes(kMaxHeadLineBytes))};
}

ApiError damaged_body() {
  return {HttpStatus::BadRequest, "incomplete_body", "The request's body is cut off or damaged."};
}

ApiError body_too_large(size_t max_bytes) {
  return {
      HttpStatus::ContentTooLarge, "body_too_large",
      fmt::format("The request's body is longer than the limit of {}.", format_bytes(static_cast<int64_t>(max_bytes)))};
}

}  // namespace lockstep
