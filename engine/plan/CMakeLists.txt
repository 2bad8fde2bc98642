lockstep_library(plan SOURCES drill_check.cpp planner.cpp rank_share.cpp stages.cpp PUBLIC lockstep::model)
