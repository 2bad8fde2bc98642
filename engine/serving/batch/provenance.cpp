#include "engine/serving/batch/provenance.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <span>

#include <fmt/format.h>
#include <link.h>

namespace lockstep {
namespace {

/// The start of the GNU build id among a segment's ELF notes, or nothing.
std::string build_id_in(std::span<const uint8_t> notes) {
  constexpr size_t kShownBytes = 6;
  const auto padded = [](size_t bytes) { return (bytes + 3) & ~size_t{3}; };
  for (ElfW(Nhdr) note{}; notes.size() >= sizeof note;) {
    std::memcpy(&note, notes.data(), sizeof note);
    const size_t content = sizeof note + padded(note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID) {
      return fmt::format("+{:02x}",
                         fmt::join(notes.subspan(content, std::min<size_t>(note.n_descsz, kShownBytes)), ""));
    }
    notes = notes.subspan(std::min(content + padded(note.n_descsz), notes.size()));
  }
  return "";
}

std::string this_build() {
  std::string build = LOCKSTEP_VERSION;
  const auto add_build_id = [](dl_phdr_info* program, size_t /*size*/, void* text) {
    for (const ElfW(Phdr) & segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
      if (segment.p_type != PT_NOTE) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
      const auto* notes = reinterpret_cast<const uint8_t*>(program->dlpi_addr + segment.p_vaddr);
      *static_cast<std::string*>(text) += build_id_in({notes, segment.p_memsz});
    }
    return 1;  // The program comes first, and its libraries do not count.
  };
  ::dl_iterate_phdr(add_build_id, &build);
  return build;
}

}  // namespace

Provenance provenance_of(const JobPlanned& job) {
  std::set<std::string> devices;
  for (const RankPlan& rank : job.plan.ranks) {
    devices.insert(rank.device.kind == DeviceKind::Cpu ? kCpuProvenance : rank.device.name);
  }
  return {job.model_digest, this_build(), fmt::to_string(fmt::join(devices, ", ")),
          std::string(to_string(job.plan.type))};
}

}  // namespace lockstep
