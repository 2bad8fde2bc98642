find_package(GTest REQUIRED)

set(program_folder "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

# Tests are many and short, so compiling them dominates running them.
add_compile_options(-O0)
# All that uses the precompiled headers needs GoogleTest's definitions.
add_compile_options($<TARGET_PROPERTY:GTest::gtest,INTERFACE_COMPILE_OPTIONS>)
lockstep_headers(test HEADERS <gmock/gmock.h> <gtest/gtest.h> LIBRARIES GTest::gmock)

lockstep_library(test_support SOURCES support/files.cpp support/loopback.cpp support/scoped.cpp PUBLIC lockstep::os)
target_compile_definitions(lockstep_test_support PRIVATE
  LOCKSTEP_SOURCE_DIR="${PROJECT_SOURCE_DIR}" LOCKSTEP_PROGRAM_DIR="${program_folder}")

lockstep_library(test_gguf SOURCES support/gguf_file.cpp PUBLIC lockstep::base)
lockstep_library(test_device SOURCES support/device.cpp PUBLIC lockstep::backend PRIVATE lockstep::cpu lockstep::cuda_loader)
lockstep_library(test_weights SOURCES support/repeating_weight.cpp PUBLIC lockstep::selftest)
lockstep_library(test_processes SOURCES support/processes.cpp PUBLIC lockstep::os)
lockstep_library(test_sshd SOURCES support/namespaces.cpp support/sshd.cpp
  PUBLIC lockstep::test_support PRIVATE lockstep::cluster)
lockstep_library(test_program SOURCES support/program.cpp support/terminal.cpp
  PUBLIC lockstep::agent lockstep::test_processes lockstep::test_support GTest::gmock)

# lockstep_test(NAME SOURCES files... [LIBRARIES libraries...] [PROGRAMS targets it runs...])
# Declares the GoogleTest program test_NAME.
function(lockstep_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;PROGRAMS")
  lockstep_program(test_${name} SOURCES ${arg_SOURCES} PROGRAMS ${arg_PROGRAMS}
    LIBRARIES ${arg_LIBRARIES} lockstep::test_support GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1200)
endfunction()

# lockstep_benchmark(NAME SOURCES files... [LIBRARIES libraries...] [PROGRAMS targets it runs...])
# Declares a benchmark or a soak. Only its own target and `benchmarks` build it.
add_custom_target(benchmarks)
function(lockstep_benchmark name)
  unset(LOCKSTEP_HEADERS)  # They were compiled without optimisation.
  lockstep_program(${name} EXCLUDE_FROM_ALL ${ARGN})
  target_compile_options(${name} PRIVATE -O2)
  add_dependencies(benchmarks ${name})
endfunction()

foreach(folder
    base os inference/backend inference/links inference/checkpoint inference/text inference/model inference/planner
    inference/runtime cluster/protocol cluster/agent cluster diagnosis/verdicts diagnosis/audit job/launch job/recovery
    job/daemon serving kernels cli manual gpu fuzz package)
  add_subdirectory(${folder})
endforeach()
if(LOCKSTEP_CONSOLE)
  add_subdirectory(ui)
endif()
