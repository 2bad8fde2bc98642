#include "app/options/output.h"

#include <cstdlib>
#include <optional>

#include <poll.h>
#include <unistd.h>

#include "app/options/background_writer.h"
#include "engine/base/error.h"
#include "engine/base/files.h"
#include "engine/base/unicode/utf8.h"

namespace lockstep {
namespace {

// A status longer than the screen must not wrap, or it could not be erased.
constexpr std::string_view kWrapOff = "\x1b[?7l";
constexpr std::string_view kWrapOn = "\x1b[?7h";

constexpr size_t kMaxNoticeBacklogBytes = size_t{1} << 20;
constexpr std::chrono::milliseconds kNoticeOrderTimeout{100};
constexpr std::chrono::seconds kNoticeExitTimeout{2};

std::optional<BackgroundWriter> notice_writer;

/// Waits for room, since another program may have left the stream non-blocking.
bool write_stream(int stream, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(stream, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR && errno != EAGAIN) return false;
    if (count > 0) bytes.remove_prefix(count);
    if (pollfd room{stream, POLLOUT, 0}; count < 0) ::poll(&room, 1, -1);
  }
  return true;
}

void write_errors(std::string_view bytes) {
  if (notice_writer) return notice_writer->write(bytes);
  write_stream(STDERR_FILENO, bytes);
}

std::string spell_out(std::string_view text, bool (*is_unwanted)(char32_t)) {
  std::string shown;
  while (!text.empty()) {
    const utf8::Character character = utf8::first(text);
    const std::string_view bytes = text.substr(0, character.bytes);
    const auto code = static_cast<uint32_t>(character.code);
    if (character.form != utf8::Form::Valid) {
      for (const char byte : bytes) shown += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    } else if (is_unwanted(character.code)) {
      shown += code <= 0xFF ? fmt::format("\\x{:02x}", code) : fmt::format("\\u{:04x}", code);
    } else {
      shown += bytes;
    }
    text.remove_prefix(bytes.size());
  }
  return shown;
}

}  // namespace

bool steers_terminals(char32_t code) {
  const bool is_control = (code < 0x20 && code != '\n' && code != '\t') || (code >= 0x7F && code <= 0x9F);
  const bool sets_direction = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return is_control || sets_direction;
}

std::string harmless(std::string_view text) { return spell_out(text, steers_terminals); }

std::string harmless_on_one_line(std::string_view text) {
  return spell_out(text, [](char32_t code) { return code < 0x20 || steers_terminals(code); });
}

void write_result(std::string_view text, Spelling spelling) {
  const bool is_exact = spelling == Spelling::ExactOffScreen && ::isatty(STDOUT_FILENO) != 1;
  const std::string shown = is_exact ? std::string(text) : harmless(text);
  if (notice_writer) notice_writer->flush(kNoticeOrderTimeout);  // The two may share a screen.
  if (!write_stream(STDOUT_FILENO, shown)) throw system_error("Cannot write to standard output");
}

bool has_room_for_result() {
  pollfd room{STDOUT_FILENO, POLLOUT, 0};
  return ::poll(&room, 1, 0) > 0;
}

void write_notice(std::string_view text) { write_errors(harmless(text)); }

void write_notices_in_background() {
  notice_writer.emplace([](std::string_view bytes) { write_stream(STDERR_FILENO, bytes); }, kMaxNoticeBacklogBytes);
  std::atexit([] { notice_writer->flush(kNoticeExitTimeout); });
}

bool notices_reach_a_screen() { return ::isatty(STDERR_FILENO) == 1 && environment_variable("TERM") != "dumb"; }

void write_status(std::string_view status) {
  const std::string shown =
      status.empty() ? "" : fmt::format("{}{}{}", kWrapOff, harmless_on_one_line(status), kWrapOn);
  write_errors(fmt::format("{}{}", kEraseLine, shown));
}

}  // namespace lockstep
