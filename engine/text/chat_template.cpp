#include "engine/text/chat_template.h"

#include <optional>

#include "engine/base/excerpt.h"
#include "engine/base/model_files.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/evaluator.h"
#include "engine/text/jinja/parser.h"
#include "engine/text/tokenizer_settings.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using jinja::Value;

constexpr const char* kTemplateFile = "chat_template.jinja";
constexpr size_t kMaxCauseBytes = 1000;

struct Source {
  fs::path file;
  std::string text;
};

std::optional<Source> find_source(const fs::path& folder) {
  if (const fs::path file = folder / kTemplateFile; is_listed(file)) return Source{file, read_model_file(file)};
  Json settings = read_optional_object(folder / kTokenizerSettingsFile);
  std::optional<std::string> text = string_member(settings, "chat_template");
  for (const Json& named : settings["chat_template"]) {
    if (string_member(named, "name") == "default") text = string_member(named, "template");
  }
  return text ? std::optional(Source{folder / kTokenizerSettingsFile, *text}) : std::nullopt;
}

jinja::Variables read_special_tokens(const TokenizerSettings& settings) {
  jinja::Variables variables;
  for (const auto& [name, token] : settings.values.items()) {
    const auto text = token_text(token);
    if (text && name.ends_with("_token")) variables.emplace(name, Value(*text));
  }
  return variables;
}

Value to_value(std::span<const ChatMessage> messages) {
  jinja::List list;
  for (const auto& [role, content] : messages) {
    list.emplace_back(jinja::Dict{{Value("role"), Value(role)}, {Value("content"), Value(content)}});
  }
  return Value(std::move(list));
}

}  // namespace

struct ChatTemplate::Program {
  fs::path file;
  jinja::Variables special_tokens;
  jinja::Block statements;
};

bool ChatTemplate::exists_in(const fs::path& folder) { return find_source(folder).has_value(); }

ChatTemplate::ChatTemplate(const fs::path& folder) {
  const std::optional<Source> source = find_source(folder);
  if (!source) {
    throw bad_input("The model in {} has no chat template, so it can only continue a plain prompt.", folder.string());
  }
  const TokenizerSettings settings(folder);
  Program program{source->file};
  try {
    program.special_tokens = read_special_tokens(settings);
    program.statements = jinja::parse(source->text);
  } catch (const Error& error) {
    throw bad_input("Cannot read the chat template in {}: {}.", source->file.string(),
                    excerpt(error.what(), kMaxCauseBytes));
  }
  program_ = std::make_unique<Program>(std::move(program));
}

ChatTemplate::~ChatTemplate() = default;

std::string ChatTemplate::render(std::span<const ChatMessage> messages) const {
  if (messages.empty()) throw bad_input("A conversation needs at least one message.");
  try {
    jinja::Variables variables = program_->special_tokens;
    variables["messages"] = to_value(messages);
    variables["add_generation_prompt"] = Value(true);
    variables["tools"] = variables["documents"] = Value();
    return jinja::render(program_->statements, std::move(variables));
  } catch (const jinja::Refusal& refusal) {
    throw bad_input("The model's chat template refuses this conversation: {}", refusal.what());
  } catch (const Error& error) {
    throw bad_input("The chat template in {} fails on this conversation: {}.", program_->file.string(),
                    excerpt(error.what(), kMaxCauseBytes));
  }
}

}  // namespace lockstep
