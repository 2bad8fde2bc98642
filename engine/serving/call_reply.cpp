#include "engine/serving/call_reply.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace lockstep {
namespace {

const char* error_type(HttpStatus status) {
  if (status == HttpStatus::Unauthorized) return "authentication_error";
  if (status == HttpStatus::TooManyRequests) return "rate_limit_error";
  return status < HttpStatus::InternalError ? "invalid_request_error" : "server_error";
}

}  // namespace

std::string error_json(const ApiError& error) {
  const Json fields{{"message", error.what()},
                    {"type", error_type(error.status)},
                    {"param", error.field.empty() ? Json() : Json(error.field)},
                    {"code", error.code}};
  return dump_json({{"error", fields}});
}

std::string stream_event(std::string_view data) { return fmt::format("data: {}\n\n", data); }

std::string named_event(std::string_view type, Json fields) {
  fields["type"] = type;
  return fmt::format("event: {}\n{}", type, stream_event(dump_json(fields)));
}

std::string with_member(const Json& fields, std::string_view name, std::string_view json) {
  std::string text = dump_json(fields);
  text.pop_back();
  return fmt::format(R"({},"{}":{}}})", text, name, json);
}

}  // namespace lockstep
