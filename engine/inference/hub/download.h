#pragma once

#include <cstdint>
#include <functional>

#include "engine/inference/hub/hub_cache.h"
#include "engine/inference/hub/hub_client.h"

namespace lockstep {

/// Is told, about once a second or more often, how much of a file has arrived. It may throw to give up.
using FileProgress = std::function<void(int64_t done_bytes)>;

/// Puts a file into its snapshot, checked against its hash. It resumes an unfinished download, and leaves one behind
/// if it fails. Of several processes that want the file, one fetches it and the others report its progress.
void download_file(HubClient& hub, const HubCache& cache, const HubFile& file, const FileProgress& progress);

}  // namespace lockstep
