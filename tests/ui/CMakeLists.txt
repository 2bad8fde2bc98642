find_package(Qt6 6.4 REQUIRED COMPONENTS Test)

lockstep_library(test_ui
  SOURCES driver.cpp real_job.cpp scripted.cpp
  PUBLIC lockstep::ui lockstep::test_sshd Qt6::Test)
target_compile_options(lockstep_test_ui PUBLIC -O0)

function(add_window_program name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE lockstep::test_ui)
  set_target_properties(${name} PROPERTIES AUTOMOC ON RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
endfunction()

foreach(name setup running job)
  add_window_program(test_ui_${name} ${name}_test.cpp)
  add_test(NAME ui_${name} COMMAND test_ui_${name})
  set_tests_properties(ui_${name} PROPERTIES
    TIMEOUT 1200 ENVIRONMENT "QT_QPA_PLATFORM=offscreen;QTEST_FUNCTION_TIMEOUT=900000")
endforeach()

add_dependencies(test_ui_job lockstep-console lockstep-node)

# `cmake --build --preset test --target pictures` retakes docs/images. It needs the model hub.
add_window_program(take_pictures pictures.cpp)
add_custom_target(pictures
  COMMAND ${CMAKE_COMMAND} -E env QT_QPA_PLATFORM=offscreen QT_SCALE_FACTOR=2
          $<TARGET_FILE:take_pictures> "${PROJECT_SOURCE_DIR}/docs/images")
add_dependencies(pictures take_pictures lockstep-node)
