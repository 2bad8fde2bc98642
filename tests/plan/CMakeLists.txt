lockstep_test(plan SOURCES planner_test.cpp LIBRARIES lockstep::plan)
