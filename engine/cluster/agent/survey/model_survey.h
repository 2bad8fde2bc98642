#pragma once

#include <string>

#include "engine/cluster/protocol/messages.h"
#include "engine/inference/hub/locate.h"

namespace lockstep {

/// Finds or downloads a model, its adapter and its draft model, checks them, and hashes their files if that is wanted.
ModelFound find_model(const FindModel& wanted, const DownloadObserver& downloading = {},
                      const DownloadObserver& hashing = {});

/// Throws if it is quantised and its weights were not looked at, so that a plan would count the wrong bytes.
void require_formats(const ModelFound& model);

/// Throws if a file of the model has been written since it was found, so that ranks may have loaded other bytes.
void require_unchanged(const ModelFound& model);

/// The folders within one, less the hidden ones, and the models of the hub's cache. Empty stands for the home folder.
FolderListed list_folder(const std::string& path);

}  // namespace lockstep
