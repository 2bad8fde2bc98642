find_package(Qt6 6.4 REQUIRED COMPONENTS Test)

lockstep_library(test_ui
  SOURCES driver.cpp real_job.cpp scripted.cpp simulated_job.cpp
  PUBLIC lockstep::ui lockstep::test_sshd Qt6::Test)
target_compile_options(lockstep_test_ui PRIVATE -O0)
set_source_files_properties(simulated_job.cpp PROPERTIES COMPILE_OPTIONS -O2)  # The benchmark waits for it.

function(add_window_program name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE lockstep::test_ui)
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES AUTOMOC ON RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
endfunction()

foreach(name setup playground watching window files help job bad_days)
  add_window_program(test_ui_${name} ${name}_test.cpp)
  add_test(NAME ui_${name} COMMAND test_ui_${name})
  set_tests_properties(ui_${name} PROPERTIES
    TIMEOUT 1200 ENVIRONMENT "QT_QPA_PLATFORM=offscreen;QTEST_FUNCTION_TIMEOUT=900000;HF_HUB_OFFLINE=1")
endforeach()
add_dependencies(test_ui_job lockstep lockstep-node)
add_dependencies(test_ui_bad_days lockstep-console stand_in_backend stand_in_nvml stand_in_vendor)
target_compile_definitions(test_ui_bad_days PRIVATE STAND_INS="${PROJECT_BINARY_DIR}/tests/stand-ins")

# docs/console.md says how these are run.
add_window_program(bench_console benchmark.cpp)
add_window_program(growth_console ../benchmarks/growth_console.cpp)
add_window_program(console_gallery gallery.cpp)
add_window_program(take_pictures pictures.cpp)
add_dependencies(bench_console lockstep lockstep-node)
add_custom_target(pictures
  COMMAND ${CMAKE_COMMAND} -E env QT_QPA_PLATFORM=offscreen
          $<TARGET_FILE:take_pictures> "${PROJECT_SOURCE_DIR}/docs/images")
add_dependencies(pictures take_pictures lockstep lockstep-node)
