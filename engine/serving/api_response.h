#pragma once

#include <memory>

#include "engine/serving/call_reply.h"
#include "engine/serving/dispatcher.h"
#include "engine/serving/http/http_server.h"
#include "engine/serving/request_log.h"

namespace lockstep {

/// Starts the reply's work, or throws the dispatcher's refusal. The response is formatted a piece at a time, as the
/// client reads. A stream's head waits for its first token, so that a prompt which the leader refuses still gets its
/// own status. `record` gets the counts of tokens, on the thread that serves connections.
PendingResponse start_response(Dispatcher& dispatcher, std::unique_ptr<CallReply> reply, Wake wake,
                               std::shared_ptr<RequestRecord> record = std::make_shared<RequestRecord>());

}  // namespace lockstep
