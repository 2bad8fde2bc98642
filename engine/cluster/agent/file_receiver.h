#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "engine/cluster/protocol/transfer_messages.h"

namespace lockstep {

/// The way to whoever offers files. Each may throw to give up.
struct FileSource {
  std::function<void(const WantBytes&)> ask;
  std::function<std::string()> next_block;  ///< Waits for it.
  DownloadObserver observer;
};

/// Where received files lie, unless they belong in the hub's cache.
std::filesystem::path artifact_folder(Artifact artifact);

/// Brings a folder up to what is offered, each file checked against its hash. It checks the free disk first, resumes an
/// unfinished copy, and leaves one behind if it fails. Of several hosts that share the folder, one fetches it and the
/// others report its progress.
FilesReceived receive_files(const OfferFiles& offer, const FileSource& source);

}  // namespace lockstep
