#include "app/cli/detached/service_arguments.h"

#include "engine/base/units.h"
#include "engine/os/files.h"

namespace lockstep::cli {
namespace {

InputFormat read_input_format(const std::string& name) {
  if (name == "json" || name == "jsonl") return InputFormat::JsonValues;
  if (name == "table" || name == "csv" || name == "tsv") return InputFormat::Table;
  if (name == "lines") return InputFormat::Lines;
  throw bad_input("There is no format '{}'. Choose json, table or lines.", name);
}

}  // namespace

void declare_api_options(const OptionGroup& command, std::optional<ApiOptions>& api) {
  const auto declare = [&](const char* name, const char* placeholder, const char* help, auto member, auto read) {
    command.value(name, placeholder, help, [&api, member, read](const std::string& text) {
      if (!api) api.emplace();
      (*api).*member = read(text);
    });
  };
  const auto text = [](const std::string& given) { return given; };
  const auto path = [](const std::string& given) { return std::filesystem::absolute(given); };
  const auto number = [](const std::string& given) { return parse_number<int>(given); };
  declare("--host", "ADDRESS", "Where to listen (default: 127.0.0.1); any but loopback needs a key", &ApiOptions::host,
          text);
  declare("--port", "N", "0 picks a free one (default: 8000)", &ApiOptions::port, number);
  declare("--api-key", "KEY", "What clients must present; LOCKSTEP_API_KEY keeps it out of ps", &ApiOptions::key, text);
  declare("--api-keys", "FILE", "Lines of a name and a key; each gets a fair share and its own prefix cache",
          &ApiOptions::named_keys, read_named_keys);
  command.value("--allow-origin", "ORIGIN", "Let web pages of this origin call, or of any with '*'; may be repeated",
                [&api](const std::string& origin) { (api ? *api : api.emplace()).allowed_origins.push_back(origin); });
  declare("--request-log", "FILE", "Append a line of JSON for each request, without its text", &ApiOptions::request_log,
          path);
  declare("--tls-cert", "FILE", "Serve HTTPS with this certificate chain, in PEM form", &ApiOptions::tls_certificate,
          path);
  declare("--tls-key", "FILE", "Its private key (default: in the same file)", &ApiOptions::tls_key, path);
  declare("--served-model-name", "NAME", "The model's name for clients (default: as in --model)", &ApiOptions::model,
          text);
  declare("--max-queue", "N", "Open sequences, beyond which calls get 429 (default: 512)", &ApiOptions::max_queue,
          number);
  declare("--max-body", "SIZE", "A request's body, beyond which it gets 413 (default: 4MiB)",
          &ApiOptions::max_body_bytes, parse_bytes);
  declare("--shutdown-grace", "SECONDS", "How long open calls may go on after SIGTERM (default: 25)",
          &ApiOptions::shutdown_grace_seconds, [](const std::string& given) { return parse_number(given, 0.0); });
}

ApiOptions completed(ApiOptions api, const JobOptions& job) {
  if (api.model.empty()) api.model = job.model;
  if (!api.key) api.key = environment_variable("LOCKSTEP_API_KEY");
  validate(api);
  return api;
}

void declare_batch_options(const OptionGroup& command, BatchOptions& batch) {
  command.text("--input", "PATH", "A JSON, JSON Lines, CSV, TSV or text file of prompts, or a folder", batch.input);
  command.text("--output", "PATH", "FILE.jsonl, or a folder for each <id>.json; what is finished there is skipped",
               batch.output);
  command.text("--prompt-field", "NAME", "The field or column with the prompt (default: prompt or messages)",
               batch.prompt_field);
  command.text("--id-field", "NAME", "The one with the id (default: id or custom_id, or else the record's number)",
               batch.id_field);
  command.value("--input-format", "json|table|lines", "A table is CSV or TSV (default: by the file's name)",
                [&batch](const std::string& name) { batch.input_format = read_input_format(name); });
  command.flag("--watch", "Keep answering new and changed files, until stopped", batch.watch);
  command.flag("--chat", "Each prompt is a user's message, for the model's chat template", batch.chat);
  command.text("--system", "TEXT", "With --chat, the system message of records that have none", batch.system);
  command.text("--encoding", "NAME", "Of input without a byte-order mark (default: UTF-8)", batch.encoding);
}

}  // namespace lockstep::cli
