#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/base/unicode/harmless.h"

/// The one way for text to reach the user's terminal. Models, hosts and files have a hand in almost all of it.
namespace lockstep {

inline constexpr std::string_view kEraseLine = "\r\x1b[K";

enum class Spelling : uint8_t {
  Harmless,
  ExactOffScreen,  ///< For answers, which a file or a pipe gets as they are.
};

/// To standard output. Throws if it cannot be written.
void write_result(std::string_view text, Spelling spelling = Spelling::Harmless);

/// Whether a short line can go to standard output without a wait.
bool has_room_for_result();

/// To standard error, and always harmless. If that fails there is nobody to tell.
void write_notice(std::string_view text);

/// How often standard error has been written to, so that a line editor can tell when to draw its line again.
int64_t notice_count();

/// From now on no notice or status waits for its reader. For a program that others depend on.
void write_notices_in_background();

bool notices_reach_a_screen();

/// Replaces the screen's last line with a passing status, or erases it if `status` is empty.
void write_status(std::string_view status);

}  // namespace lockstep
