#pragma once

#include <array>

namespace lockstep::test {

/// The fixtures that hold a tiny checkpoint in each quantised safetensors format. What kFamilies says holds for them.
inline constexpr std::array kQuantisedFixtures{"quantised/compressed-packed",
                                               "quantised/compressed-bytes",
                                               "quantised/compressed-nvfp4",
                                               "quantised/compressed-mxfp4",
                                               "quantised/awq",
                                               "quantised/gptq",
                                               "quantised/gptq-v2",
                                               "quantised/auto-round",
                                               "quantised/fp8-block",
                                               "quantised/fp8-tensor",
                                               "quantised/modelopt",
                                               "quantised/mxfp4",
                                               "quantised/mxfp4-experts",
                                               "quantised/compressed-experts"};

}  // namespace lockstep::test
