#pragma once

#include <map>
#include <span>

#include "engine/inference/backend/links.h"
#include "engine/inference/links/tls_link.h"

namespace lockstep {

/// Links::exchange(), on the caller's thread. `links` has one for each rank that the transfers name.
void exchange_over(std::map<int, TlsLink>& links, std::span<const Links::Transfer> sends,
                   std::span<const Links::Transfer> receives);

}  // namespace lockstep
