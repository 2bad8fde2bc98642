lockstep_library(test_simulation SOURCES simulation.cpp PUBLIC lockstep::verdicts)
lockstep_compile_alone(simulation.cpp -O2)  # It runs thousands of jobs.
lockstep_test(diagnosis SOURCES simulation_test.cpp verdict_test.cpp LIBRARIES lockstep::test_simulation)

lockstep_benchmark(bench_verdict SOURCES verdict_bench.cpp LIBRARIES lockstep::test_simulation)
