lockstep_library(planner
  SOURCES
    balance.cpp draft_shard.cpp drafts.cpp drill_check.cpp explanation.cpp fitting.cpp memory.cpp packer.cpp planner.cpp
    rank_shard.cpp remedies.cpp search.cpp shape_check.cpp sizes.cpp speed.cpp stage_bytes.cpp stages.cpp traffic.cpp
  PUBLIC lockstep::model)
