cmake_minimum_required(VERSION 3.25)
project(Lockstep VERSION 0.1.0 LANGUAGES CXX)

option(LOCKSTEP_CUDA "Build the CUDA back end when a toolkit is found" ON)
option(LOCKSTEP_CONSOLE "Build the desktop console, which needs Qt" ON)
option(LOCKSTEP_TESTS "Build the tests" OFF)
option(LOCKSTEP_WERROR "Treat compiler warnings as errors" OFF)
option(LOCKSTEP_FAST_BUILD "Compile each folder as one file, with precompiled headers" ON)
set(LOCKSTEP_SANITIZERS "" CACHE STRING "The value of -fsanitize=, or empty")

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/packaging/cmake")
include(Toolchain)
include(Dependencies)
include(Targets)
include(CudaBackends)

lockstep_headers(engine)

# A library links only to those listed before it.
foreach(library base backend checkpoint text model plan runtime protocol agent diagnosis cluster controller
                supervisor audit serving detached)
  add_subdirectory(engine/${library})
endforeach()
add_subdirectory(kernels/cpu)
add_subdirectory(kernels/cuda)
add_subdirectory(app/options)
add_subdirectory(app/node)
add_subdirectory(app/cli)
if(LOCKSTEP_CONSOLE)
  add_subdirectory(ui)
  add_subdirectory(app/console)
endif()
if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(Install)
include(Packages)
