#include "engine/cluster/protocol/fields.h"
#include "engine/cluster/protocol/wire.h"

namespace lockstep {

template std::string encode(const ToAgent&);
template std::string encode(const FromAgent&);
template std::string encode(const ToRank&);
template std::string encode(const FromRank&);
template ToAgent decode(std::string_view);
template FromAgent decode(std::string_view);
template ToRank decode(std::string_view);
template FromRank decode(std::string_view);

}  // namespace lockstep
