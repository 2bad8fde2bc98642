// write_reference TEMPLATES SHARE: fills a `share` folder with the man page and the completions of each program.

#include <filesystem>
#include <string>

#include "app/cli/commands.h"
#include "app/cli/reference/completions.h"
#include "app/cli/reference/man_page.h"
#include "app/options/console_arguments.h"
#include "app/options/output.h"
#include "engine/os/files.h"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

void write_reference(const CommandHelp& program, const fs::path& templates, const fs::path& share) {
  const auto write = [&](const char* folder, const std::string& name, const std::string& content) {
    fs::create_directories(share / folder);
    write_file_atomically(share / folder / name, content);
  };
  write("man/man1", program.name + ".1", man_page(program, read_file(templates / (program.name + ".1.in"))));
  write("bash-completion/completions", program.name,
        bash_completion(program, read_file(templates / "completion.bash.in")));
  write("zsh/vendor-completions", "_" + program.name, zsh_completion(program));
  write("fish/vendor_completions.d", program.name + ".fish", fish_completion(program));
}

}  // namespace
}  // namespace lockstep::cli

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw lockstep::bad_input("Usage: write_reference TEMPLATES SHARE");
    lockstep::ConsoleArguments unused;
    lockstep::cli::write_reference(lockstep::cli::Commands().line().describe(), argv[1], argv[2]);
    lockstep::cli::write_reference(lockstep::console_command_line(unused).describe(), argv[1], argv[2]);
    return 0;
  } catch (const std::exception& error) {
    lockstep::write_notice(std::string(error.what()) + "\n");
    return 1;
  }
}
