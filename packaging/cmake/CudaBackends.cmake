# Decides which CUDA back ends this build makes: one with the toolkit that CMake finds, and one with each toolkit that
# LOCKSTEP_CUDA12_ROOT or LOCKSTEP_CUDA13_ROOT names, which wins over a found one of its major version.
#
# Sets LOCKSTEP_CUDA_MODULES to their files, and LOCKSTEP_USE_FOUND_TOOLKIT if kernels/cuda is to compile one.

include(ExternalProject)

add_custom_target(cuda_backends)

# A build has one CUDA compiler, so a named toolkit gets a build of its own.
function(lockstep_nested_backend major toolkit module)
  set(settings "-DCUDAToolkit_ROOT=${toolkit}" "-DCMAKE_CUDA_COMPILER=${toolkit}/bin/nvcc" -DLOCKSTEP_CONSOLE=OFF)
  foreach(name CMAKE_BUILD_TYPE CMAKE_CXX_COMPILER CMAKE_CUDA_ARCHITECTURES CMAKE_CUDA_HOST_COMPILER LOCKSTEP_WERROR)
    if(DEFINED ${name})
      string(REPLACE ";" "|" value "${${name}}")
      list(APPEND settings "-D${name}=${value}")
    endif()
  endforeach()
  cmake_path(GET module FILENAME file)
  ExternalProject_Add(lockstep-cuda${major}
    SOURCE_DIR "${PROJECT_SOURCE_DIR}"
    BINARY_DIR "${PROJECT_BINARY_DIR}/cuda${major}"
    LIST_SEPARATOR |
    CMAKE_ARGS --fresh ${settings}
    BUILD_COMMAND "${CMAKE_COMMAND}" --build . --target lockstep-cuda
    BUILD_ALWAYS ON
    USES_TERMINAL_BUILD ON
    INSTALL_COMMAND "${CMAKE_COMMAND}" -E copy_if_different "lib/${file}" "${module}")
  add_dependencies(cuda_backends lockstep-cuda${major})
endfunction()

block(PROPAGATE LOCKSTEP_CUDA_MODULES LOCKSTEP_NAMED_MAJORS)
  foreach(major 12 13)
    set(LOCKSTEP_CUDA${major}_ROOT "" CACHE PATH "A CUDA ${major} toolkit to build a back end with")
    set(toolkit "${LOCKSTEP_CUDA${major}_ROOT}")
    if(NOT LOCKSTEP_CUDA OR NOT toolkit)
      continue()
    elseif(NOT EXISTS "${toolkit}/bin/nvcc")
      message(WARNING "${toolkit} has no bin/nvcc. packaging/add-cuda.sh ${major} fetches a toolkit.")
      continue()
    endif()
    set(module "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/liblockstep-cuda${major}.so")
    lockstep_nested_backend(${major} "${toolkit}" "${module}")
    list(APPEND LOCKSTEP_CUDA_MODULES "${module}")
    list(APPEND LOCKSTEP_NAMED_MAJORS ${major})
  endforeach()
endblock()

if(LOCKSTEP_CUDA)
  if(CMAKE_VERSION VERSION_LESS 3.26)
    # Debian 12's CMake fails on a toolkit that lacks this old library, which nothing here uses.
    add_library(CUDA::nvToolsExt INTERFACE IMPORTED)
  endif()
  find_package(CUDAToolkit 12.3 QUIET)
endif()
if(CUDAToolkit_FOUND AND NOT CUDAToolkit_VERSION_MAJOR IN_LIST LOCKSTEP_NAMED_MAJORS)
  # conda-forge keeps NCCL's header apart from the toolkit's own.
  cmake_path(GET CUDAToolkit_NVCC_EXECUTABLE PARENT_PATH nvcc_folder)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} "${nvcc_folder}/../include")
  if(NCCL_INCLUDE_DIR)
    set(LOCKSTEP_USE_FOUND_TOOLKIT ON)
    list(APPEND LOCKSTEP_CUDA_MODULES "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/liblockstep-cuda${CUDAToolkit_VERSION_MAJOR}.so")
  endif()
endif()
if(LOCKSTEP_CUDA AND NOT LOCKSTEP_CUDA_MODULES)
  message(STATUS "Building without the CUDA back end, which needs a CUDA toolkit from 12.3 on and NCCL's header. "
                 "packaging/add-cuda.sh fetches both.")
endif()

block()
  # The programs load any back end that lies in lib, and one that is no longer rebuilt would stop matching them.
  file(MAKE_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
  file(GLOB modules "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/liblockstep-cuda*.so")
  foreach(module IN LISTS modules)
    if(NOT module IN_LIST LOCKSTEP_CUDA_MODULES)
      file(REMOVE "${module}")
    endif()
  endforeach()
  # packaging/add-cuda.sh reads this.
  list(JOIN LOCKSTEP_CUDA_MODULES "\n" lines)
  file(WRITE "${PROJECT_BINARY_DIR}/cuda-modules.txt" "${lines}\n")
endblock()
