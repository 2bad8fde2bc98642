lockstep_test(plan SOURCES planner_test.cpp small_cards_test.cpp LIBRARIES lockstep::plan)
