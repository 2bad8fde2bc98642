#include "engine/inference/grammar/xgrammar_call.h"

#include <ctime>

#include "engine/base/error.h"

namespace lockstep {
namespace {

/// Reading the clock is a system call, which most masks are too quick to need.
constexpr int kChecksPerReading = 4096;

thread_local XGrammarCall* current_call = nullptr;

std::chrono::nanoseconds thread_time() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

XGrammarCall::XGrammarCall(std::chrono::milliseconds limit) : limit_(limit) { current_call = this; }

XGrammarCall::~XGrammarCall() { current_call = nullptr; }

void XGrammarCall::warn(const std::string& message) {
  if (warning_.empty()) warning_ = message;
}

void XGrammarCall::check_time() {
  if (++checks_ % kChecksPerReading != 0) return;
  if (checks_ == kChecksPerReading) start_ = thread_time();
  if (thread_time() - start_ <= limit_) return;
  throw bad_input(
      "The output format is too large or too ambiguous: it has kept a processor busy for {:g} s. Shorten its lists, "
      "and "
      "avoid repetitions within repetitions.",
      std::chrono::duration<double>(limit_).count());
}

}  // namespace lockstep

// The library is built to call these.
// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  const size_t condition = message.starts_with("Check failed") ? message.find("is false: ") : std::string::npos;
  throw lockstep::bad_input("{}", condition == std::string::npos ? message : message.substr(condition + 10));
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& message) {
  if (lockstep::current_call != nullptr) lockstep::current_call->warn(message);
}

void CheckTime() {
  if (lockstep::current_call != nullptr) lockstep::current_call->check_time();
}

}  // namespace xgrammar
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
