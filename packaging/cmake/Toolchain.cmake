# Compiler and linker settings shared by every target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_OPTIMIZE_DEPENDENCIES ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

find_program(CCACHE ccache)
if(CCACHE)
  # Without these, ccache stores nothing that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros "${CCACHE}")
  set(CMAKE_CUDA_COMPILER_LAUNCHER "${CCACHE}")
endif()

# Contraction would let the compiler choose where results are rounded.
set(options -ffp-contract=off -Wall -Wextra -Wshadow -Wnon-virtual-dtor -Wno-missing-field-initializers)
# Programs too, so that they can share the libraries' precompiled headers.
list(APPEND options -fPIC)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # The first is for ccache. The second warning takes the sources of a unity build for headers.
  list(APPEND options -fpch-preprocess -Wno-subobject-linkage)
endif()
if(LOCKSTEP_WERROR)
  list(APPEND options -Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 reports these falsely inside std::string, std::optional and std::variant.
  list(APPEND options -Wno-restrict -Wno-maybe-uninitialized)
endif()
if(LOCKSTEP_SANITIZERS)
  list(APPEND options -fsanitize=${LOCKSTEP_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${LOCKSTEP_SANITIZERS})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${options}>")
add_compile_definitions(LOCKSTEP_VERSION="${PROJECT_VERSION}")
include_directories("${PROJECT_SOURCE_DIR}")
