#pragma once

#include <span>

#include "engine/diagnosis/selftest/selftest.h"

namespace lockstep::selftest {

inline constexpr DeltaNet kUsualDeltaNet{
    .value_heads = {0, 2}, .key_heads = {0, 1}, .group_size = 2, .key_size = 128, .value_size = 128, .epsilon = 1e-6F};

/// `cases` are layers without their vectors and memory.
std::vector<Check> check_delta_net(const BackendMaker& make_backend, DType type, std::span<const DeltaNet> cases);

}  // namespace lockstep::selftest
