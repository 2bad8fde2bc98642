#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace lockstep::cpu {

/// Zeroed memory, aligned to 256 bytes. The system supplies the pages of a large block when they are first touched.
class Block {
 public:
  explicit Block(int64_t bytes = 0);

  std::byte* data() const;
  int64_t bytes() const { return bytes_; }

 private:
  struct Free {
    void operator()(void* memory) const;
  };

  std::unique_ptr<void, Free> memory_;
  int64_t bytes_;
};

}  // namespace lockstep::cpu
