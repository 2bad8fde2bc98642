// Plays `lockstep-node relay` for the tests of the channels. It describes itself, then echoes its input. Given
// other arguments, it prints them.

#include <array>
#include <exception>
#include <string>

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include "engine/os/files.h"

namespace {

std::string library_of(const char* symbol) {
  Dl_info found{};
  return ::dladdr(::dlsym(RTLD_NEXT, symbol), &found) != 0 ? found.dli_fname : "";
}

std::string description() {
  std::string text = fmt::format("pid={}\ngroup={}\nlibc={}\nlibstdc++={}\n", ::getpid(), ::getpgrp(),
                                 library_of("gnu_get_libc_version"), library_of("_ZSt9terminatev"));
  for (const char* name : {"LOCKSTEP_NODE_PROGRAM", "LOCKSTEP_NODE_LOADER", "LOCKSTEP_NODE_LIBRARY_PATH", "NOTE"}) {
    text += fmt::format("{}={}\n", name, lockstep::environment_variable(name).value_or(""));
  }
  return text + "\n";
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 || std::string_view(argv[1]) != "relay") {
    for (int index = 0; index < argc; ++index) fmt::print("<{}>", argv[index]);
    return 0;
  }
  lockstep::write_all(STDOUT_FILENO, description());
  std::array<char, 65536> chunk{};
  for (ssize_t count = 0; (count = ::read(STDIN_FILENO, chunk.data(), chunk.size())) > 0;) {
    const std::string_view bytes(chunk.data(), count);
    if (bytes.starts_with("fail")) {
      lockstep::write_all(STDERR_FILENO, "out of patience\n");
      return 7;
    }
    lockstep::write_all(STDOUT_FILENO, bytes);
    if (bytes == "freeze") ::pause();
  }
  lockstep::write_all(STDOUT_FILENO, "<end of input>");
  return 0;
}
