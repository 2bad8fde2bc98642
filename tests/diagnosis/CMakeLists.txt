lockstep_library(test_simulation SOURCES simulation.cpp PUBLIC lockstep::diagnosis)
lockstep_test(diagnosis SOURCES simulation_test.cpp verdict_test.cpp LIBRARIES lockstep::test_simulation)

add_executable(bench_verdict verdict_bench.cpp)
target_link_libraries(bench_verdict PRIVATE lockstep::test_simulation)
set_target_properties(bench_verdict PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
