#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/inference/hub/hub_cache.h"
#include "engine/inference/hub/hub_client.h"

/// A repository holds a GGUF model in many quantisations, of which the tag in NAME:TAG chooses one.
namespace lockstep {

/// The file or split set that the tag chooses. A tag that fits none or several is bad input that lists what there is.
std::vector<std::string> choose_gguf_files(const std::string& repository, const std::string& tag,
                                           const std::vector<std::string>& files);

/// Refuses a name without a tag, with the list of its GGUF models, if the hub shows any.
void refuse_untagged_gguf(HubClient& hub, const std::string& repository, const std::string& revision);

/// The first file of a whole copy in the cache. Unless `needs_weights`, saved headers will do. Without a `commit`, that
/// of the main branch comes first and then any other, since another tag's download may have moved the branch.
std::optional<std::filesystem::path> find_cached_gguf(const HubCache& cache, const std::string& tag, bool needs_weights,
                                                      const std::string& commit);

/// The saved headers of a model whose first file is `file`, after fetching them by range requests if the cache lacks
/// them. `missing` are those of its files that the snapshot does not have.
std::filesystem::path fetch_gguf_headers(const std::shared_ptr<HubClient>& hub, const HubCache& cache,
                                         const std::string& file, const std::vector<HubFile>& missing);

}  // namespace lockstep
