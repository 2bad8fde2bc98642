#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/api/model_source.h"

/// The controller sends files to a host. The host asks for the parts that it lacks.
namespace lockstep {

enum class Artifact : uint8_t { Model, Adapter, DraftModel, Nccl, Cublas };

constexpr bool is_library(Artifact artifact) { return artifact == Artifact::Nccl || artifact == Artifact::Cublas; }

struct OfferedFile {
  std::string name;
  int64_t bytes = 0;
  uint64_t hash = 0;
};

/// Answered by WantBytes and ReceiveProgress, and then by FilesReceived or a Failure.
struct OfferFiles {
  Artifact artifact = Artifact::Model;
  std::string hub_model;  ///< If given, the files go into the host's hub cache.
  std::string folder;     ///< There, the commit. Otherwise a name that stands for this content alone.
  std::vector<OfferedFile> files;
};

/// Answered by a block of bytes (framing.h), in the order of asking.
struct WantBytes {
  Artifact artifact = Artifact::Model;
  int file = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct ReceiveProgress {
  DownloadProgress progress;
};

struct FilesReceived {
  Artifact artifact = Artifact::Model;
  std::string path;  ///< Of a model's or an adapter's folder, or of the library.
};

}  // namespace lockstep
