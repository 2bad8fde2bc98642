#include "app/cli/terminal/host_dialogue.h"

#include "app/cli/terminal/terminal.h"
#include "engine/base/units.h"

namespace lockstep::cli {
namespace {

constexpr int64_t kNoteworthyHashBytes = int64_t{1} << 30;

void show_host(const HostProgress& progress) {
  const auto show = [&](std::string_view activity, bool slow) {
    terminal().show_progress(fmt::format("{}: {}", progress.host, activity), progress.done_bytes, progress.total_bytes,
                             slow);
  };
  switch (progress.stage) {
    case HostStage::Connecting:
      return show("connecting", false);
    case HostStage::Copying:
      return show("copying Lockstep", true);
    case HostStage::Inspecting:
      return show("looking for devices and the model", false);
    case HostStage::Downloading:
      return show(fmt::format("downloading {} ({} in all)", progress.detail, format_bytes(progress.total_bytes)), true);
    case HostStage::Receiving:
      return show(fmt::format("receiving {}", progress.detail), true);
    case HostStage::Hashing:
      return show(fmt::format("hashing {}", progress.detail), progress.total_bytes > kNoteworthyHashBytes);
    case HostStage::Checking:
      return show(fmt::format("checking {}", progress.detail), false);
    case HostStage::Prepared:
      return show("prepared", false);
  }
}

bool trusts(const UnknownHostKey& key) {
  return terminal().confirm(fmt::format("{} is not a known host. Its {} key has the fingerprint\n  {}\nTrust it?",
                                        key.host, key.key_type, key.fingerprint));
}

std::optional<std::string> secret_for(const SecretPrompt& prompt) {
  return terminal().ask(fmt::format("{}{}:", prompt.retry ? "That was refused.\n" : "", prompt.text), prompt.echo);
}

// A failed check comes again, as the launch's error.
void show_check(const HostCheck& check) {
  if (check.outcome == CheckOutcome::Warning) {
    terminal().note(fmt::format("{}: warning: {} {}", check.host, check.detail, check.remedy));
  } else if (check.outcome == CheckOutcome::Passed && check.name == "interface") {
    terminal().note(fmt::format("{}: {}", check.host, check.detail));
  } else if (check.name == "variables") {
    terminal().note(check.detail);
  }
}

}  // namespace

void attend_to_hosts(const Event& event, Controller& controller) {
  if (const auto* progress = std::get_if<HostProgress>(&event)) show_host(*progress);
  if (const auto* question = std::get_if<HostKeyQuestion>(&event)) {
    controller.send(AnswerHostKey{question->key.host, trusts(question->key)});
  }
  if (const auto* question = std::get_if<SecretQuestion>(&event)) {
    controller.send(AnswerSecret{question->prompt.host, secret_for(question->prompt)});
  }
  if (const auto* check = std::get_if<HostCheck>(&event)) show_check(*check);
}

}  // namespace lockstep::cli
