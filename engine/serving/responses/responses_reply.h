#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/json.h"
#include "engine/serving/call_reply.h"
#include "engine/serving/responses/responses_call.h"

namespace lockstep {

/// Writes the answer to a ResponsesCall: as one response, or as server-sent events that end with it.
class ResponsesReply final : public CallReply {
 public:
  ResponsesReply(ResponsesCall call, std::string model);

  Work& work() override { return call_.work; }
  void add(Update update, LazyText& text) override;
  void finish(LazyText& text) override;
  std::string failure_event(const ApiError& error) override;

 private:
  struct Item {
    AnswerPart part;
    std::string id;
    std::string call_id;
    std::string_view status = "in_progress";

    Json to_json() const;
  };

  void add_part(const AnswerPart& part, LazyText& text);
  void open_item(const AnswerPart& part, LazyText& text);
  void close_item(std::string_view status, LazyText& text);
  bool has_open_item() const { return !items_.empty() && items_.back().status == "in_progress"; }

  /// Adds an event about the last item, or about its one part, if this is a stream.
  void add_item_event(std::string_view name, Json fields, LazyText& text);
  void add_part_event(std::string_view name, Json fields, LazyText& text);

  std::string response_event(std::string_view name, std::string_view response);
  std::string response_json(std::string_view status, Json details) const;

  ResponsesCall call_;
  std::string model_;
  std::string id_;
  int64_t created_;
  int64_t events_ = 0;
  std::vector<Item> items_;
  std::unique_ptr<Answer> end_;
};

}  // namespace lockstep
