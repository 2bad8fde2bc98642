add_executable(time_steps time_steps.cpp)
target_link_libraries(time_steps PRIVATE lockstep::plan lockstep::test_device lockstep::test_support)
set_target_properties(time_steps PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
