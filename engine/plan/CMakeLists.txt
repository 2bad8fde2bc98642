lockstep_library(plan SOURCES drill_check.cpp memory.cpp planner.cpp rank_share.cpp stages.cpp traffic.cpp
  PUBLIC lockstep::model)
