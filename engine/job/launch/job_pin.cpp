#include "engine/job/launch/job_pin.h"

#include <algorithm>

#include "engine/base/hash.h"
#include "engine/cluster/protocol/messages.h"
#include "engine/inference/hub/content_hashes.h"

namespace lockstep {

std::string JobPin::model_digest() const {
  uint64_t digest = 0;
  for (const FileHash& file : weight_hashes) digest = hash_combine(digest, file.hash);
  for (const FileHash& file : leader_text_hashes) digest = hash_combine(digest, file.hash);
  return fmt::format("{:016x}", digest);
}

const PinnedCopy* JobPin::copy_on(const Host& host) const {
  const auto found = std::ranges::find_if(
      copies, [&](const PinnedCopy& copy) { return copy.host == host.name && copy.port == host.port; });
  return found == copies.end() ? nullptr : &*found;
}

void JobPin::check(const Host& host, const ModelFound& model) const {
  std::optional<std::string> changed = first_difference(model.weight_hashes, weight_hashes);
  if (const PinnedCopy* copy = copy_on(host); copy != nullptr && !changed) {
    changed = first_difference(model.text_hashes, copy->text_hashes);
  }
  if (!changed) return;
  throw model_lost(fmt::format(
      "{} in {} on {} has changed since the job was launched, and no answer may go on with another model. Put the "
      "earlier one back, or launch a new job.",
      *changed, model.folder_of(*changed), host.name));
}

void JobPin::check_leader(const Host& host, const ModelFound& model) const {
  if (const std::optional<std::string> other = first_difference(model.text_hashes, leader_text_hashes)) {
    throw bad_input("{} cannot lead the job: {} in {} is not as on the host that led it first.", host.name, *other,
                    model.folder);
  }
}

}  // namespace lockstep
