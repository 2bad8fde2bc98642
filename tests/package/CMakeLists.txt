add_test(NAME package COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh" "${PROJECT_BINARY_DIR}")
set_tests_properties(package PROPERTIES TIMEOUT 1200)
