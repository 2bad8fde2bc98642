find_package(Qt6 6.4 REQUIRED COMPONENTS Test)

lockstep_headers(test_ui HEADERS ${LOCKSTEP_QT_HEADERS} <QSignalSpy> <QTest> LIBRARIES Qt6::Charts Qt6::Test)

lockstep_library(test_ui
  SOURCES driver.cpp real_job.cpp scripted.cpp simulated_job.cpp
  PUBLIC lockstep::ui lockstep::test_sshd Qt6::Test)
lockstep_compile_alone(simulated_job.cpp -O2)  # The benchmark waits for it.

foreach(name setup playground watching window files help job bad_days)
  lockstep_program(test_ui_${name} SOURCES ${name}_test.cpp LIBRARIES lockstep::test_ui)
  set_target_properties(test_ui_${name} PROPERTIES AUTOMOC ON)
  add_test(NAME ui_${name} COMMAND test_ui_${name})
  set_tests_properties(ui_${name} PROPERTIES
    TIMEOUT 1200 ENVIRONMENT "QT_QPA_PLATFORM=offscreen;QTEST_FUNCTION_TIMEOUT=900000;HF_HUB_OFFLINE=1")
endforeach()
add_dependencies(test_ui_job lockstep lockstep-node)
add_dependencies(test_ui_bad_days lockstep-console stand_in_backend stand_in_nvml stand_in_vendor)
target_compile_definitions(test_ui_bad_days PRIVATE STAND_INS="${PROJECT_BINARY_DIR}/tests/stand-ins")

# docs/development.md says how these are run.
lockstep_benchmark(bench_console SOURCES benchmark.cpp LIBRARIES lockstep::test_ui PROGRAMS lockstep)
lockstep_benchmark(growth_console SOURCES ../benchmarks/growth_console.cpp LIBRARIES lockstep::test_ui)
lockstep_program(console_gallery EXCLUDE_FROM_ALL SOURCES gallery.cpp LIBRARIES lockstep::test_ui)
lockstep_program(take_pictures EXCLUDE_FROM_ALL SOURCES pictures.cpp LIBRARIES lockstep::test_ui)
add_custom_target(pictures
  COMMAND ${CMAKE_COMMAND} -E env QT_QPA_PLATFORM=offscreen
          $<TARGET_FILE:take_pictures> "${PROJECT_SOURCE_DIR}/docs/images")
add_dependencies(pictures take_pictures lockstep lockstep-node)
