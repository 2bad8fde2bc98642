#include "app/options/output.h"

#include <atomic>
#include <cstdlib>
#include <optional>

#include <poll.h>
#include <unistd.h>

#include "app/options/background_writer.h"
#include "engine/base/error.h"
#include "engine/os/files.h"

namespace lockstep {
namespace {

// A status longer than the screen must not wrap, or it could not be erased.
constexpr std::string_view kWrapOff = "\x1b[?7l";
constexpr std::string_view kWrapOn = "\x1b[?7h";

constexpr size_t kMaxNoticeBacklogBytes = size_t{1} << 20;
constexpr std::chrono::milliseconds kNoticeOrderTimeout{100};
constexpr std::chrono::seconds kNoticeExitTimeout{2};

std::optional<BackgroundWriter> notice_writer;
std::atomic<int64_t> notices_written = 0;

void write_errors(std::string_view bytes) {
  ++notices_written;
  if (notice_writer) return notice_writer->write(bytes);
  write_all(STDERR_FILENO, bytes);
}

}  // namespace

void write_result(std::string_view text, Spelling spelling) {
  const bool is_exact = spelling == Spelling::ExactOffScreen && ::isatty(STDOUT_FILENO) != 1;
  const std::string shown = is_exact ? std::string(text) : harmless(text);
  if (notice_writer) notice_writer->flush(kNoticeOrderTimeout);  // The two may share a screen.
  if (!write_all(STDOUT_FILENO, shown)) throw system_error("Cannot write to standard output");
}

bool has_room_for_result() {
  pollfd room{STDOUT_FILENO, POLLOUT, 0};
  return ::poll(&room, 1, 0) > 0;
}

void write_notice(std::string_view text) { write_errors(harmless(text)); }

int64_t notice_count() { return notices_written; }

void write_notices_in_background() {
  notice_writer.emplace([](std::string_view bytes) { write_all(STDERR_FILENO, bytes); }, kMaxNoticeBacklogBytes);
  std::atexit([] { notice_writer->flush(kNoticeExitTimeout); });
}

bool notices_reach_a_screen() { return ::isatty(STDERR_FILENO) == 1 && environment_variable("TERM") != "dumb"; }

void write_status(std::string_view status) {
  const std::string shown =
      status.empty() ? "" : fmt::format("{}{}{}", kWrapOff, harmless_on_one_line(status), kWrapOn);
  write_errors(fmt::format("{}{}", kEraseLine, shown));
}

}  // namespace lockstep
