#pragma once

#include "engine/protocol/messages.h"
#include "engine/protocol/request_fields.h"
#include "engine/protocol/status_fields.h"

namespace lockstep {

LOCKSTEP_FIELDS(DownloadProgress, file, done_bytes, total_bytes);
LOCKSTEP_FIELDS(ModelDescription, config_json, stored_type);
LOCKSTEP_FIELDS(Heartbeat);
LOCKSTEP_FIELDS(Published, key, value);
LOCKSTEP_FIELDS(LeaderCommands, commands);
LOCKSTEP_FIELDS(InspectHost, device, environment);
LOCKSTEP_FIELDS(FindModel, name, weights, hash_weights);
LOCKSTEP_FIELDS(FileHash, name, hash);
LOCKSTEP_FIELDS(StartRanks, ranks, crowded);
LOCKSTEP_FIELDS(StopRanks, patient);
LOCKSTEP_FIELDS(Inventory, version, machine, network, cores, addresses, devices, software);
LOCKSTEP_FIELDS(ModelFound, folder, description, weight_hashes);
LOCKSTEP_FIELDS(RankStatuses, ranks);
LOCKSTEP_FIELDS(RankLogged, rank, line);
LOCKSTEP_FIELDS(RankReported, rank, report);
LOCKSTEP_FIELDS(RanksEnded, count);
LOCKSTEP_FIELDS(JobOver);
LOCKSTEP_FIELDS(RankStarted, process_id);
LOCKSTEP_FIELDS(HostCheck, host, name, outcome, detail, remedy);
LOCKSTEP_FIELDS(FolderEntry, name, path, is_model);
LOCKSTEP_FIELDS(FolderListed, host, path, entries, cached_models, failure);

}  // namespace lockstep
