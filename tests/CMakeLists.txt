find_package(GTest REQUIRED)

lockstep_library(test_support SOURCES support/files.cpp support/loopback.cpp support/scoped.cpp PUBLIC lockstep::base)
target_compile_definitions(lockstep_test_support PRIVATE
  LOCKSTEP_SOURCE_DIR="${PROJECT_SOURCE_DIR}" LOCKSTEP_PROGRAM_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")

lockstep_library(test_device SOURCES support/device.cpp PUBLIC lockstep::backend PRIVATE lockstep::cpu lockstep::cuda_loader)
lockstep_library(test_processes SOURCES support/processes.cpp PUBLIC lockstep::base)
lockstep_library(test_sshd SOURCES support/namespaces.cpp support/sshd.cpp
  PUBLIC lockstep::test_support PRIVATE lockstep::cluster)
lockstep_library(test_program SOURCES support/program.cpp support/terminal.cpp
  PUBLIC lockstep::agent lockstep::test_processes lockstep::test_support GTest::gmock)

# lockstep_test(NAME SOURCES files... [LIBRARIES libraries...] [PROGRAMS targets it runs...])
# Declares the GoogleTest program test_NAME.
function(lockstep_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;PROGRAMS")
  add_executable(test_${name} ${arg_SOURCES})
  target_link_libraries(test_${name} PRIVATE ${arg_LIBRARIES} lockstep::test_support GTest::gmock GTest::gtest_main)
  # Tests are many and short, so compiling them dominates running them.
  target_compile_options(test_${name} PRIVATE -O0)
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
  if(arg_PROGRAMS)
    add_dependencies(test_${name} ${arg_PROGRAMS})
  endif()
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1200)
endfunction()

foreach(folder base backend checkpoint text model plan runtime protocol agent diagnosis cluster controller kernels cli
               supervisor audit serving detached manual gpu fuzz package)
  add_subdirectory(${folder})
endforeach()
if(LOCKSTEP_CONSOLE)
  add_subdirectory(ui)
endif()
