#include "engine/serving/chat/chat.h"

#include <nlohmann/json.hpp>
#include <unistd.h>

#include "app/cli/commands.h"
#include "app/cli/detached/job_choice.h"
#include "app/cli/generation_arguments.h"
#include "app/cli/job_session.h"
#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/line_reader.h"
#include "app/cli/terminal/terminal.h"
#include "app/cli/terminal/text_format.h"
#include "app/options/job_arguments.h"
#include "engine/base/strings.h"
#include "engine/base/units.h"
#include "engine/inference/hub/hub_settings.h"
#include "engine/os/files.h"
#include "engine/os/unique_fd.h"
#include "engine/serving/batch_loop.h"
#include "engine/serving/chat/saved_chat.h"
#include "engine/serving/request_ids.h"
#include "engine/serving/verify/recipe.h"

namespace lockstep::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kHelp =
    "Ctrl-C stops a reply, and Ctrl-D ends. A line that ends in \\ goes on. /save FILE, /clear, /help.";

/// Linux drops whatever is typed or pasted beyond this in one line, unless the line editor is reading.
constexpr size_t kTerminalLineBytes = 4095;

/// The turns of one conversation with a ready job.
class Dialogue {
 public:
  Dialogue(JobSession& session, Chat chat, GenerationOptions generation, const JobPlanned& planned,
           const SessionOptions& options)
      : session_(session),
        chat_(std::move(chat)),
        generation_(std::move(generation)),
        longest_(std::min(planned.plan.context, planned.plan.kv_tokens + 1)),
        json_(options.json),
        recipe_(recipe_fields(options.job, planned, generation_, /*chat=*/true)) {
    if (!generation_.max_new_tokens) generation_.max_length = longest_;
  }

  /// Any end but that of the input saves the conversation.
  void run() {
    try {
      converse();
    } catch (...) {
      rescue();
      throw;
    }
    if (refusals_ > 0 && !interactive_) throw bad_input("{} of the lines could not be dealt with.", refusals_);
  }

 private:
  void converse() {
    if (interactive_) terminal().note(kHelp);
    while (const std::optional<std::string> text = read_message()) {
      try {
        handle_command(*text);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::BadInput) throw;
        terminal().note(error.what());
        ++refusals_;
      }
    }
  }

  /// Saves the answered turns where only this user can read them.
  void rescue() {
    if (!chat_.messages().empty() && chat_.messages().back().role == "user") chat_.withdraw();
    if (chat_.messages().empty() || chat_.messages().back().role != "assistant") return;
    std::string file = environment_variable("TMPDIR").value_or("/tmp") + "/lockstep-chat-XXXXXX";
    try {
      if (!UniqueFd(::mkstemp(file.data()))) throw system_error("Cannot save the conversation in {}", file);
      save(file);
    } catch (const Error& error) {
      ::unlink(file.c_str());
      terminal().note(error.what());  // Why it has ended matters more.
    }
  }

  /// Nothing at the end of the input. A fault is still reported while nobody types.
  std::optional<std::string> read_message() {
    std::string message;
    while (const std::optional<std::string> line = read_line(message)) {
      if (interactive_ && line->size() == kTerminalLineBytes) {
        terminal().note(
            "The terminal has cut that line off at 4,095 bytes, so it is left out. Send it in pieces that end in \\.");
        continue;
      }
      message += *line;
      if (message.size() > LineReader::kMaxLineBytes) {
        throw bad_input("A message is longer than {} MiB.", LineReader::kMaxLineBytes >> 20);
      }
      if (!line->ends_with('\\')) return message;
      message.back() = '\n';
    }
    if (interactive_) write_notice("\n");
    return message.empty() ? std::nullopt : std::optional(message);
  }

  /// Ctrl-C takes back what was typed, and the earlier lines of the message with it.
  std::optional<std::string> read_line(std::string& message) {
    while (true) {
      try {
        return input_.next(message.empty() ? "> " : "… ");
      } catch (const Interrupted&) {
        if (!interactive_ || !dismiss_interrupt()) throw;
        write_notice("\n(Ctrl-D ends.)\n");
        message.clear();
      }
    }
  }

  void handle_command(const std::string& text) {
    const std::string_view line = trim_blanks(text);
    const std::string_view word = line.substr(0, line.find(' '));
    if (word == "/save") {
      save(trim_blanks(line.substr(word.size())));
    } else if (line == "/clear") {
      chat_.clear();
      terminal().note("A new conversation begins.");
    } else if (line == "/help") {
      terminal().note(kHelp);
    } else if (!line.empty()) {
      take_turn(text);
    }
  }

  void save(std::string_view file) const {
    if (file.empty()) throw bad_input("Name a file: /save chat.json");
    const std::filesystem::path path = expand_home(std::string(file));
    try {
      save_chat(chat_.messages(), path);
    } catch (const Error& error) {
      throw bad_input("{}.", error.what());  // A mistyped folder or a full disk must not end the conversation.
    }
    terminal().note(
        fmt::format("The conversation is saved. To carry it on: lockstep chat --messages {}", shell_word(path)));
  }

  void take_turn(const std::string& text) {
    const size_t hidden_before = chat_.hidden();
    chat_.ask(text);
    auto outcome = request_reply();
    while (is_too_long(outcome) && chat_.shorten()) outcome = request_reply();
    if (const auto* failed = std::get_if<RequestFailed>(&outcome)) {
      chat_.withdraw();
      session_.raise(*failed);
    }
    const SequenceFinished& reply = std::get<SequenceFinished>(outcome);
    chat_.record_reply(reply.text);
    terminal().print_line(json_ ? sequence_json(reply, recipe_) : "");
    if (reply.reason == FinishReason::Length) {
      const bool is_full = std::ssize(reply.prompt_tokens) + std::ssize(reply.tokens) >= longest_;
      terminal().note(is_full ? "[cut off: the context is full]" : "[cut off by --max-new-tokens]");
    }
    if (chat_.hidden() > hidden_before) {
      terminal().note(
          fmt::format("[The conversation has outgrown the context of {} tokens, so the model no longer sees "
                      "its first {} messages. /save FILE keeps them all.]",
                      format_count(longest_), chat_.hidden()));
    }
  }

  using Outcome = std::variant<SequenceFinished, RequestFailed>;

  static bool is_too_long(const Outcome& outcome) {
    const auto* failed = std::get_if<RequestFailed>(&outcome);
    return failed != nullptr && failed->failure.code == ErrorCode::PromptTooLong;
  }

  Outcome request_reply() {
    const RequestId request = fresh_request_id();
    session_.send(Request{request, chat_.prompt(), generation_});
    for (bool stopping = false;;) {
      try {
        const Event event = session_.next();
        if (const auto* token = std::get_if<TokenGenerated>(&event); token != nullptr && !json_) {
          terminal().print_answer(token->text);
        }
        if (const auto* reply = std::get_if<SequenceFinished>(&event)) return *reply;
        if (const auto* failed = std::get_if<RequestFailed>(&event)) return *failed;
      } catch (const Interrupted&) {
        if (std::exchange(stopping, true) || !dismiss_interrupt()) throw;
        session_.send(CancelRequest{request});
        terminal().note("[stopping]");
      }
    }
  }

  JobSession& session_;
  Chat chat_;
  GenerationOptions generation_;
  int longest_;
  bool json_;
  nlohmann::ordered_json recipe_;
  bool interactive_ = ::isatty(STDIN_FILENO) == 1;
  LineReader input_{[this] {
    while (session_.poll(0ms)) continue;
  }};
  int refusals_ = 0;
};

}  // namespace

void chat_command(Subcommand& command) {
  auto& options = command.make<SessionOptions>();
  auto& generation = command.make<GenerationOptions>();
  auto& system = command.make<std::optional<std::string>>();
  auto& messages_file = command.make<std::optional<std::string>>();
  command.text("--system", "TEXT", "The system prompt", system);
  command.text("--messages", "FILE", "A conversation to carry on, as /save writes it", messages_file);
  command.tokens("--max-new-tokens", "The longest reply (default: what the context leaves)", generation.max_new_tokens);
  options.declare(command);
  declare_model_argument(command, options.job);
  auto& job = command.make<JobChoice>(command, std::ref(options));
  declare_sampling_options(command, generation);

  command.run = [&] {
    validate(generation);
    std::vector<ChatMessage> messages = messages_file ? load_chat(*messages_file) : std::vector<ChatMessage>();
    if (system) {
      if (!messages.empty() && messages.front().role == "system") messages.erase(messages.begin());
      messages.insert(messages.begin(), {"system", *system});
    }
    job.resolve();
    JobSession session = job.open();
    const JobPlanned planned = session.await<JobPlanned>();
    require_text(session.await<JobReady>().model, /*chat=*/true);
    Dialogue(session, Chat(std::move(messages)), generation, planned, options).run();
  };
}

}  // namespace lockstep::cli
