// Plays NCCL and cuBLASLt as far as their versions go. A test sets them by rewriting the text in a copy of the file.

#include <cstddef>
#include <cstdlib>

namespace {

const char* volatile version_text = "version=000000+cuda00.0";

int version() { return std::atoi(version_text + sizeof "version"); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the libraries' own names
extern "C" int ncclGetVersion(int* out) {
  *out = version();
  return 0;
}

extern "C" size_t cublasLtGetVersion() { return version(); }
// NOLINTEND(readability-identifier-naming)
