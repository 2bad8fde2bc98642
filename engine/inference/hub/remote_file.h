#pragma once

#include <memory>

#include "engine/inference/checkpoint/binary_file.h"
#include "engine/inference/hub/hub_client.h"

namespace lockstep {

/// A file that stays on the hub. Each read is one range request for just those bytes, so a reader of many small fields
/// must buffer. The files of one client are for one thread at a time.
RemoteFile remote_file(std::shared_ptr<HubClient> hub, const HubFile& file);

}  // namespace lockstep
