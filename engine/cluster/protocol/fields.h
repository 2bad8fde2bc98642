#pragma once

#include "engine/cluster/protocol/messages.h"
#include "engine/cluster/protocol/request_fields.h"
#include "engine/cluster/protocol/status_fields.h"

namespace lockstep {

LOCKSTEP_VALUES(WeightNeed, Required, Previewed);
LOCKSTEP_VALUES(CheckOutcome, Passed, Failed);
LOCKSTEP_VALUES(GpuLibraryKind, Nccl, Cublas);
LOCKSTEP_VALUES(Artifact, Model, Cublas);

LOCKSTEP_FIELDS(DownloadProgress, file, done_bytes, total_bytes);
LOCKSTEP_FIELDS(ModelDescription, config_json, stored_type, untied_head, quantised_modules, adapted_modules, draft);
LOCKSTEP_FIELDS(Heartbeat, received);
LOCKSTEP_FIELDS(Resume, generation, received);
LOCKSTEP_FIELDS(AgentStarted, socket);
LOCKSTEP_FIELDS(Published, key, value);
LOCKSTEP_FIELDS(LeaderCommands, commands);
LOCKSTEP_FIELDS(InspectHost, device, environment, reconnect_seconds);
LOCKSTEP_FIELDS(HostInspected, inventory, facts);
LOCKSTEP_FIELDS(BrowseFolder, path);
LOCKSTEP_FIELDS(HubAccess, commit, token, token_on_request);
LOCKSTEP_FIELDS(FindModel, name, weights, hash_files, pinned_folder, hub, adapter, pinned_adapter_folder, draft_model);
LOCKSTEP_FIELDS(TokenWanted, cached_commit);
LOCKSTEP_FIELDS(FileHash, name, hash);
LOCKSTEP_FIELDS(StartRanks, ranks, crowded, environment);
LOCKSTEP_FIELDS(DismissRanks);
LOCKSTEP_FIELDS(RanksDismissed);
LOCKSTEP_FIELDS(StopRanks, patient);
LOCKSTEP_FIELDS(Inventory, version, machine, network, cores, addresses, devices, software);
LOCKSTEP_FIELDS(ModelFound, folder, description, weight_hashes, weights_failure, text_hashes, stamp, adapter_folder,
                is_preview, formats_failure, draft_folder);
LOCKSTEP_FIELDS(HashProgress, progress);
LOCKSTEP_FIELDS(ModelFailed, failure, absent, lacking);
LOCKSTEP_FIELDS(RankStatuses, ranks);
LOCKSTEP_FIELDS(RankLogged, rank, line);
LOCKSTEP_FIELDS(RankJoined, rank, ready);
LOCKSTEP_FIELDS(RankReported, reports);
LOCKSTEP_FIELDS(RanksEnded, count);
LOCKSTEP_FIELDS(JobOver);
LOCKSTEP_FIELDS(RankStarted, process_id);
LOCKSTEP_FIELDS(HostSurveyed, host, inventory);
LOCKSTEP_FIELDS(LogLine, host, rank, text);
LOCKSTEP_FIELDS(HostCheck, host, name, outcome, detail, remedy);
LOCKSTEP_FIELDS(FolderEntry, name, path, is_model);
LOCKSTEP_FIELDS(FolderListed, host, path, entries, cached_models, failure);

LOCKSTEP_FIELDS(GpuUser, process_id, name, bytes);
LOCKSTEP_FIELDS(GpuCard, uuid, capability, users, index, slot, fault);
LOCKSTEP_FIELDS(GpuDriver, version, cuda_version, cards);
LOCKSTEP_FIELDS(GpuLibrary, kind, path, version, cuda_major, built_with, cxx_runtime, encrypts);
LOCKSTEP_FIELDS(LibraryFailure, kind, cuda_major, cause);
LOCKSTEP_FIELDS(HostFacts, program, interfaces, shared_memory_bytes, model_cache, model_cache_free_bytes,
                device_failure, driver, cuda_backends, backend_is_forced, libraries, library_failures, nccl_settings,
                rdma_ports, locked_memory_bytes);

LOCKSTEP_FIELDS(ListenForProbes, access);
LOCKSTEP_FIELDS(ProbeListening, port, failure);
LOCKSTEP_FIELDS(ProbeTarget, address, port);
LOCKSTEP_FIELDS(ProbePeers, peers, key, measure);
LOCKSTEP_FIELDS(ProbeResult, failure, rates);
LOCKSTEP_FIELDS(PeersProbed, results);
LOCKSTEP_FIELDS(EndProbes);

LOCKSTEP_FIELDS(OfferedFile, name, bytes, hash);
LOCKSTEP_FIELDS(OfferFiles, artifact, hub_model, folder, files);
LOCKSTEP_FIELDS(WantBytes, artifact, file, offset, bytes);
LOCKSTEP_FIELDS(ReceiveProgress, progress);
LOCKSTEP_FIELDS(FilesReceived, artifact, path);

}  // namespace lockstep
