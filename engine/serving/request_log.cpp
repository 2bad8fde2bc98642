#include "engine/serving/request_log.h"

#include <ctime>
#include <tuple>

#include <fcntl.h>
#include <fmt/chrono.h>
#include <unistd.h>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/json_view.h"

namespace lockstep {

RequestLog::RequestLog(const std::filesystem::path& file)
    : file_(::open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0600)) {
  if (file_.get() < 0) throw system_error("Cannot open the request log {}", file.string());
}

void RequestLog::write(const RequestRecord& record, std::optional<HttpStatus> status) const {
  const auto text = [](const std::string& value) { return value.empty() ? "null" : to_json_string(excerpt(value)); };
  JsonObjectWriter fields;
  fields.add("time", fmt::format(R"("{:%FT%TZ}")", fmt::gmtime(std::time(nullptr))))
      .add("method", text(record.method))
      .add("path", text(record.path))
      .add("key", text(record.key_name))
      .add("status", status ? std::to_string(static_cast<int>(*status)) : "null")
      .add("stream_error", text(record.stream_error))
      .add("seconds", fmt::format("{:.3f}", record.seconds()))
      .add("prompt_tokens", std::to_string(record.prompt_tokens))
      .add("cached_tokens", std::to_string(record.cached_tokens))
      .add("generated_tokens", std::to_string(record.generated_tokens));
  const std::string line = fields.text() + "\n";
  std::ignore = ::write(file_.get(), line.data(), line.size());
}

}  // namespace lockstep
