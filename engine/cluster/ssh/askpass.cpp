#include "engine/cluster/ssh/askpass.h"

#include <vector>

#include <sys/mman.h>
#include <unistd.h>

#include "engine/base/strings.h"
#include "engine/os/files.h"

namespace lockstep {
namespace {

constexpr size_t kMaxAnswerBytes = 1023;  // What ssh reads. It also fits into any pipe.

// The kind "none" is a notice, such as to touch a security key. printf is built in, so no answer shows in `ps`.
constexpr std::string_view kAskpassScript = R"sh(#!/bin/sh
[ "$SSH_ASKPASS_PROMPT" != none ] || exit 0
printf '%s\0%s\0%.4000s\0' "$PPID" "$SSH_ASKPASS_PROMPT" "$1" >{} && IFS= read -r answer <{} && printf '%s\n' "$answer"
)sh";

std::string path_in_proc(const UniqueFd& descriptor) {
  return fmt::format("/proc/{}/fd/{}", ::getpid(), descriptor.get());
}

}  // namespace

Askpass::Askpass() : program_(::memfd_create("askpass", MFD_CLOEXEC)) {
  const std::string script = fmt::format(kAskpassScript, path_in_proc(questions_.far), path_in_proc(answers_.near));
  if (!program_ || !write_all(program_.get(), script)) throw system_error("Cannot prepare for the questions of ssh");
}

ChildProcess::Environment Askpass::environment() const {
  // Before OpenSSH 8.4, only a DISPLAY makes it use the program.
  return {{"SSH_ASKPASS", path_in_proc(program_)},
          {"SSH_ASKPASS_REQUIRE", "force"},
          {"DISPLAY", environment_variable("DISPLAY").value_or("none")}};
}

void Askpass::interrupt() const { write_all(questions_.far.get(), "\n"); }

std::optional<AskpassQuestion> Askpass::take_question() {
  received_ += read_available(questions_.near);
  const std::vector<std::string_view> fields = split_at(received_, '\0');
  if (fields.size() < 4) return std::nullopt;
  AskpassQuestion question{parse_digits(fields[0]).value_or(0), std::string(fields[2]), fields[1] == "confirm"};
  received_.erase(0, fields[3].data() - received_.data());
  return question;
}

void Askpass::answer(std::string_view text) const {
  write_all(answers_.far.get(), fmt::format("{}\n", text.substr(0, std::min(text.find('\n'), kMaxAnswerBytes))));
}

}  // namespace lockstep
