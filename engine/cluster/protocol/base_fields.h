#pragma once

#include "engine/api/device.h"
#include "engine/api/drill.h"
#include "engine/api/rates.h"
#include "engine/api/topology.h"
#include "engine/base/error.h"
#include "engine/base/range.h"
#include "engine/base/setting.h"
#include "engine/cluster/protocol/field_list.h"

namespace lockstep {

LOCKSTEP_VALUES(ErrorKind, Environment, Fault);
LOCKSTEP_VALUES(ErrorCode, Other, StartFailed);
LOCKSTEP_VALUES(SiteKind, Embedding, Logits);
LOCKSTEP_VALUES(DrillFault, Stall, Decay);
LOCKSTEP_VALUES(DeviceKind, Cpu, Cuda);
LOCKSTEP_VALUES(LinkKind, NvLink, Network);

LOCKSTEP_FIELDS(Failure, kind, message, code);
LOCKSTEP_FIELDS(Range, begin, end);
LOCKSTEP_FIELDS(Setting, name, value, expands);
template <>
inline constexpr size_t kRequiredFields<Setting> = 2;  // Incident files hold settings that have only those.
LOCKSTEP_FIELDS(Site, kind, index);
LOCKSTEP_FIELDS(Drill, rank, step, site, fault);
LOCKSTEP_FIELDS(DeviceInfo, kind, index, name, uuid, total_bytes, free_bytes, memory_bytes_per_second, peer_link,
                host_free_bytes, cores);
LOCKSTEP_FIELDS(DeviceRates, bytes_per_second, quantised_weights_per_second, products_per_second,
                few_row_products_per_second, narrow_bytes_per_second);
LOCKSTEP_FIELDS(LinkRates, latency_seconds, bytes_per_second);
LOCKSTEP_FIELDS(RankRates, device, gather, next_host);
LOCKSTEP_FIELDS(LinkAccess, address, ports, key);
LOCKSTEP_FIELDS(DeviceUsage, total_bytes, used_bytes, process_bytes, busy_percent, condition);
LOCKSTEP_FIELDS(DeviceSpeed, copy_bytes_per_second, host_bytes_per_second, gemm_seconds);

}  // namespace lockstep
