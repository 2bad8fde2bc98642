#include "engine/cluster/agent/inspection/stack.h"

#include <cstdlib>
#include <filesystem>
#include <memory>

#include <cxxabi.h>
#include <elfutils/libdwfl.h>
#include <fmt/core.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr size_t kMaxFrames = 48;

// The tables in the programs themselves are enough, and the standard search may go to the network.
int find_no_debug_file(Dwfl_Module*, void**, const char*, Dwarf_Addr, const char*, const char*, GElf_Word, char**) {
  return -1;
}

int add_frame(Dwfl_Frame* frame, void* list) {
  auto& addresses = *static_cast<std::vector<Dwarf_Addr>*>(list);
  Dwarf_Addr address = 0;
  bool is_innermost = false;
  if (!::dwfl_frame_pc(frame, &address, &is_innermost)) return DWARF_CB_ABORT;
  addresses.push_back(is_innermost ? address : address - 1);  // A return address may lie in the next function.
  return addresses.size() < kMaxFrames ? DWARF_CB_OK : DWARF_CB_ABORT;
}

std::vector<Dwarf_Addr> unwind(Dwfl* session, int process_id) {
  std::vector<Dwarf_Addr> addresses;
  if (::ptrace(PTRACE_SEIZE, process_id, nullptr, nullptr) != 0) return addresses;
  int status = 0;
  ::ptrace(PTRACE_INTERRUPT, process_id, nullptr, nullptr);
  if (::waitpid(process_id, &status, __WALL) != process_id || !WIFSTOPPED(status)) return addresses;
  if (::dwfl_linux_proc_attach(session, process_id, /*assume_ptrace_stopped=*/true) == 0) {
    ::dwfl_getthread_frames(session, process_id, add_frame, &addresses);
  }
  // A signal that was on its way must still arrive.
  const intptr_t pending = status >> 16 == 0 ? WSTOPSIG(status) : 0;
  ::ptrace(PTRACE_DETACH, process_id, nullptr, pending);
  return addresses;
}

/// Without parameters and template arguments.
std::string short_name(const char* symbol) {
  const std::unique_ptr<char, decltype(&std::free)> readable(abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr),
                                                             &std::free);
  const std::string full = replace_all(readable ? readable.get() : symbol, "(anonymous namespace)::", "");
  std::string name;
  int depth = 0;
  for (const char letter : full) {
    if (depth == 0 && (letter == '(' || letter == '@')) break;
    if (letter == '<') ++depth;
    if (depth == 0) name += letter;
    if (letter == '>' && depth > 0) --depth;
  }
  return name.substr(name.rfind(' ') + 1);
}

std::string describe_frame(Dwfl* session, Dwarf_Addr address) {
  Dwfl_Module* module = ::dwfl_addrmodule(session, address);
  if (module == nullptr) return fmt::format("{:#x}", address);
  Dwarf_Addr start = 0;
  const char* path = ::dwfl_module_info(module, nullptr, &start, nullptr, nullptr, nullptr, nullptr, nullptr);
  const std::string file = std::filesystem::path(path).filename();
  const char* symbol = ::dwfl_module_addrname(module, address);
  return symbol != nullptr ? fmt::format("{} ({})", short_name(symbol), file)
                           : fmt::format("{}+{:#x}", file, address - start);
}

}  // namespace

std::vector<std::string> read_stack(int process_id) {
  static constexpr Dwfl_Callbacks kCallbacks{.find_elf = ::dwfl_linux_proc_find_elf,
                                             .find_debuginfo = find_no_debug_file};
  const std::unique_ptr<Dwfl, decltype(&::dwfl_end)> session(::dwfl_begin(&kCallbacks), &::dwfl_end);
  std::vector<std::string> frames;
  if (!session || ::dwfl_linux_proc_report(session.get(), process_id) != 0 ||
      ::dwfl_report_end(session.get(), nullptr, nullptr) != 0) {
    return frames;
  }
  for (const Dwarf_Addr address : unwind(session.get(), process_id)) {
    std::string frame = describe_frame(session.get(), address);
    const bool is_plumbing = frame.starts_with("std::_") || frame.starts_with("std::function");
    if (!is_plumbing) frames.push_back(std::move(frame));
  }
  return frames;
}

}  // namespace lockstep
