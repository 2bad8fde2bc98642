#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/base/json.h"
#include "engine/cluster/hostfile.h"
#include "engine/diagnosis/verdict.h"
#include "engine/plan/plan.h"
#include "engine/runtime/request.h"
#include "engine/serving/batch.h"

/// All the JSON that `lockstep` prints and reads. Scripts rely on these keys: add, but never rename. Each result is one
/// line without its newline, and holds no control character.
namespace lockstep::cli {

std::string line_of(const nlohmann::ordered_json& json);

std::string sequence_json(const SequenceFinished& sequence);
std::string verdict_json(const Verdict& verdict, const std::optional<std::string>& incident = std::nullopt);
std::string hosts_json(std::span<const Host> hosts);
std::string plan_json(const JobPlan& plan);
std::string tokens_json(const std::vector<TokenId>& tokens, const std::string& text);
std::string batch_json(const BatchProgress& progress);
std::string url_json(const std::string& url);

/// A whole file, for read_messages().
std::string messages_json(std::span<const ChatMessage> messages);

/// Reads [{"role": …, "content": …}, …], alone or under "messages". Anything else is bad input.
std::vector<ChatMessage> read_messages(const std::filesystem::path& file);

}  // namespace lockstep::cli
