lockstep_test(plan
  SOURCES architectures_test.cpp drafts_test.cpp packing_test.cpp planner_test.cpp quantised_plan_test.cpp
          small_cards_test.cpp speed_test.cpp tuning_test.cpp
  LIBRARIES lockstep::planner)
