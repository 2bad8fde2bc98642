#include "engine/cluster/bundle/bootstrap.h"

#include <algorithm>

#include <sys/utsname.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr std::chrono::seconds kTimeout{120};
constexpr size_t kMaxGreetingBytes = size_t{1} << 20;
constexpr size_t kProgressBytes = size_t{1} << 20;
constexpr std::string_view kMarker = "@lockstep-bootstrap ";

// A shell may read ahead, so a whole script is one compound command, and nothing is sent after it until it asks.
constexpr std::string_view kPrelude = R"sh(
say() { printf '%s%s\n' "$marker" "$*"; }
fail() { say "failed $*"; exit 1; }
)sh";

// Ends a script: adds the lines of encode_words() to "$@", and runs that.
constexpr std::string_view kRunWords = R"sh(
while IFS= read -r word || exit 1; [ -n "$word" ]; do
  word=$(printf '%b' "$word")
  set -- "$@" "${word%.}"
done
exec "$@"
)sh";

// Follows the variables of script_for(). It needs only coreutils: minimal hosts have no tar.
//
// A file gets its final name only when it is whole, and is never replaced. So hosts that share a home may copy at the
// same time, a copy that is cut off leaves nothing, and a bundle that has lost files is repaired.
constexpr std::string_view kScript = R"sh(
[ "$(uname -sm)" = "$system" ] || fail "it is $(uname -sm), and this build is for $system"
cache=${XDG_CACHE_HOME:-$HOME/.cache}/lockstep
case $cache in /*) ;; *) cache=$PWD/$cache ;; esac
bundle=$cache/$name

has_new_glibc() {
  set -- $(getconf GNU_LIBC_VERSION 2>/dev/null | tr . ' ')
  [ "$1" = glibc ] && [ $(($2 * 1000 + $3)) -ge "$glibc" ]
}
if [ -z "$LOCKSTEP_OWN_LOADER" ] && has_new_glibc; then loader=; fi
if [ -n "$loader" ] || [ "$program" != lockstep-node ]; then files="$files $other_files" bytes=$all_bytes; fi

is_complete() {
  set -- $files
  while [ $# -gt 0 ]; do
    [ -s "$bundle/$1" ] || return 1
    shift 3
  done
}
unpack() {
  set -- $files
  while [ $# -gt 0 ]; do
    if [ ! -s "$bundle/$1" ]; then
      tail -c "+$(($2 + 1))" "$draft/all" 2>/dev/null | head -c "$3" >"$draft/one" &&
        [ "$(wc -c <"$draft/one")" -eq "$3" ] && chmod 755 "$draft/one" || return 1
      ln "$draft/one" "$bundle/$1" 2>/dev/null || [ -s "$bundle/$1" ] || mv -f "$draft/one" "$bundle/$1" || return 1
      rm -f "$draft/one"
    fi
    shift 3
  done
}
copy() (
  umask 077
  mkdir -p "$cache" && draft=$(mktemp -d "$cache/node-draft.XXXXXX") || exit 1
  trap 'rm -rf "$draft"' EXIT
  trap 'exit 1' HUP PIPE TERM
  trap '' XFSZ
  say "send $bytes"
  head -c "$bytes" >"$draft/all" && [ "$(wc -c <"$draft/all")" -eq "$bytes" ] &&
    mkdir -p "$bundle/bin" "$bundle/lib" "$bundle/glibc" && unpack || exit 1
  find "$cache" -mindepth 1 -maxdepth 1 -name 'node-*' -mtime +30 -exec rm -rf {} + 2>/dev/null || :
)
touch -c "$bundle" 2>/dev/null
is_complete || copy || fail "cannot write to $cache. Make room, or set XDG_CACHE_HOME there to another folder"

export LOCKSTEP_NODE_PROGRAM="$bundle/bin/lockstep-node"
[ -x "$LOCKSTEP_NODE_PROGRAM" ] || fail "programs may not run from $cache. Set XDG_CACHE_HOME there to another folder"
unset LOCKSTEP_NODE_LOADER LOCKSTEP_NODE_LIBRARY_PATH
set -- $SSH_CONNECTION
say "ready $3"
set -- "$bundle/bin/$program"
if [ -n "$loader" ]; then
  export LOCKSTEP_NODE_LOADER="$bundle/$loader" LOCKSTEP_NODE_LIBRARY_PATH="$bundle/glibc:$bundle/lib"
  set -- "$LOCKSTEP_NODE_LOADER" --library-path "$LOCKSTEP_NODE_LIBRARY_PATH${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$@"
fi
)sh";

// A line for each word, and then an empty one. The dot keeps empty words and final newlines.
std::string encode_words(const std::vector<std::string>& words) {
  std::string lines;
  for (const std::string& word : words) {
    lines += replace_all(replace_all(word, "\\", "\\\\"), "\n", "\\n") + ".\n";
  }
  return lines + "\n";
}

// Nothing in a script comes from the user: only from this build.
std::string script_of(std::string_view body) {
  return fmt::format("{{\nmarker='{}'{}{}{}}}\n", kMarker, kPrelude, body, kRunWords);
}

std::string script_for(const Bundle& bundle, const std::string& program) {
  if (std::ranges::count(bundle.files, "bin/" + program, &BundleFile::path) == 0) {
    throw environment_error("There is no program {} beside {}, so it cannot be copied to a host.", program, kNodeName);
  }
  std::string files;
  std::string other_files;
  for (const BundleFile& file : bundle.files) {
    (file.offset < bundle.core_bytes ? files : other_files) +=
        fmt::format("{} {} {} ", file.path, file.offset, file.size);
  }
  utsname system{};
  ::uname(&system);
  return script_of(fmt::format(
      "system='{} {}' glibc={} name='{}' program='{}' loader='{}' files='{}' other_files='{}' bytes={} all_bytes={}{}",
      system.sysname, system.machine, bundle.glibc, bundle.name, program, bundle.loader, files, other_files,
      bundle.core_bytes, bundle.content.size(), kScript));
}

// Our side of the script.
class Conversation {
 public:
  Conversation(RunningCommand& shell, const Host& host, const Cancellation& cancel)
      : shell_(shell), output_(shell.output()), host_(host), cancel_(cancel) {}

  // Gives up early if the shell has ended; next_message() then says why.
  void send(std::string_view bytes) {
    for (Deadline deadline = deadline_in(kTimeout); !output_.ending;) {
      cancel_.check();
      const size_t sent = shell_.write_some(bytes);
      bytes.remove_prefix(sent);
      if (bytes.empty()) return;
      if (sent > 0) deadline = deadline_in(kTimeout);
      wait(deadline);
    }
  }

  std::string next_message() {
    const Deadline deadline = deadline_in(kTimeout);
    while (true) {
      if (const std::optional<std::string> message = take_message()) {
        if (message->starts_with("failed ")) throw failure(message->substr(message->find(' ') + 1));
        return *message;
      }
      if (output_.ending) {
        output_.errors += output_.out;
        throw failure(host_.wrapper.empty()
                          ? "the login shell " + output_.ending->description
                          : fmt::format("the wrapper {} {}. It must pass its input on, as 'docker exec -i' does",
                                        host_.wrapper.front(), output_.ending->description));
      }
      wait(deadline);
    }
  }

  Error failure(std::string_view cause) const {
    const std::string said = last_line(output_.errors);
    return {ErrorKind::Environment,
            fmt::format("Cannot start Lockstep on {}: {}.{}", host_.name, cause,
                        said.empty() ? "" : " The host said: " + said),
            ErrorCode::StartFailed};
  }

 private:
  std::optional<std::string> take_message() {
    const size_t begin = output_.out.find(kMarker);
    const size_t end = output_.out.find('\n', begin);
    if (end == std::string::npos) return std::nullopt;
    if (begin > 0)
      output_.errors.insert(0, output_.out.substr(0, begin) + (output_.out[begin - 1] == '\n' ? "" : "\n"));
    std::string message = output_.out.substr(begin + kMarker.size(), end - begin - kMarker.size());
    output_.out.erase(0, end + 1);
    return message;
  }

  void wait(const Deadline& deadline) {
    if (output_.out.size() + output_.errors.size() > kMaxGreetingBytes) {
      output_.errors.clear();
      throw failure("the login shell does not stop printing");
    }
    if (has_passed(deadline)) {
      throw failure(fmt::format("no answer for {} s. Check that the {} starts without asking anything",
                                kTimeout.count(), host_.wrapper.empty() ? "login shell" : "wrapper"));
    }
    shell_.wait(cancel_.descriptor(), deadline);
    cancel_.check();
  }

  RunningCommand& shell_;
  CommandOutput& output_;
  const Host& host_;
  const Cancellation& cancel_;
};

}  // namespace

std::string bootstrap(RunningCommand& shell, const Host& host, const Bundle& bundle, const BundleCommand& command,
                      const decltype(SshSettings::copying)& copying, const Cancellation& cancel) {
  Conversation conversation(shell, host, cancel);
  conversation.send(script_for(bundle, command.program));
  std::string message = conversation.next_message();
  if (message.starts_with("send ")) {
    const bool core_only = message == fmt::format("send {}", bundle.core_bytes);
    const std::string_view content(bundle.content.data(), core_only ? bundle.core_bytes : bundle.content.size());
    for (size_t done = 0; done < content.size(); done += kProgressBytes) {
      if (copying) copying(static_cast<int64_t>(done), std::ssize(content));
      conversation.send(content.substr(done, kProgressBytes));
    }
    message = conversation.next_message();
    if (copying) copying(std::ssize(content), std::ssize(content));
  }
  if (!message.starts_with("ready ")) throw conversation.failure("its shell answered '" + message + "'");
  conversation.send(encode_words(command.arguments));
  return message.substr(message.find(' ') + 1);
}

void replace_shell(RunningCommand& shell, const Host& host, const std::vector<std::string>& command,
                   const Cancellation& cancel) {
  Conversation conversation(shell, host, cancel);
  conversation.send(script_of("say ready; set --"));
  conversation.next_message();
  conversation.send(encode_words(command));
}

}  // namespace lockstep
