# Parsing headers costs more than compiling our short files. So a target's sources are compiled as one file (a unity
# build), on top of precompiled headers that targets with the same options share.

# lockstep_headers(NAME HEADERS headers... [LIBRARIES libraries...])
# Precompiles other projects' headers with the options of the present folder. The targets that are declared after it,
# in this folder and below, use them.
function(lockstep_headers name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "HEADERS;LIBRARIES")
  if(NOT LOCKSTEP_FAST_BUILD)
    return()
  endif()
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/empty.cpp" CONTENT "")
  add_library(lockstep_${name}_headers OBJECT EXCLUDE_FROM_ALL "${PROJECT_BINARY_DIR}/empty.cpp")
  target_link_libraries(lockstep_${name}_headers PRIVATE fmt::fmt nlohmann_json::nlohmann_json ${arg_LIBRARIES})
  target_precompile_headers(lockstep_${name}_headers PRIVATE
    <algorithm> <chrono> <condition_variable> <deque> <filesystem> <functional> <map> <random> <set> <span> <thread>
    <variant> <fmt/format.h> <nlohmann/json.hpp> ${arg_HEADERS})
  set(LOCKSTEP_HEADERS lockstep_${name}_headers PARENT_SCOPE)
endfunction()

# lockstep_compile_together(TARGET [BY_FOLDER])
# Compiles the C++ sources that a target has so far as one file, or as one for each of its top folders. .ci/lint.py
# checks them in the same groups.
function(lockstep_compile_together target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${LOCKSTEP_FAST_BUILD} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    set(group all)
    if("BY_FOLDER" IN_LIST ARGN AND source MATCHES "^([a-z_]+)/")
      set(group ${CMAKE_MATCH_1})
    endif()
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# lockstep_compile_alone(SOURCE [options...])
# For a source that needs options of its own, or whose headers must not reach its neighbours.
function(lockstep_compile_alone source)
  set_source_files_properties(${source} PROPERTIES
    COMPILE_OPTIONS "${ARGN}" SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
endfunction()

function(lockstep_build_fast target)
  lockstep_compile_together(${target} ${ARGN})
  if(LOCKSTEP_HEADERS)
    target_precompile_headers(${target} REUSE_FROM ${LOCKSTEP_HEADERS})
  endif()
endfunction()

# lockstep_library(NAME [BY_FOLDER] SOURCES files... [PUBLIC libraries...] [PRIVATE libraries...])
# Declares the static library lockstep::NAME.
function(lockstep_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "BY_FOLDER" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(lockstep_${name} STATIC ${arg_SOURCES})
  add_library(lockstep::${name} ALIAS lockstep_${name})
  target_link_libraries(lockstep_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  lockstep_build_fast(lockstep_${name} ${ARGN})
endfunction()

# lockstep_program(NAME [EXCLUDE_FROM_ALL] SOURCES files... [LIBRARIES libraries...] [PROGRAMS targets it runs...])
function(lockstep_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "EXCLUDE_FROM_ALL" "" "SOURCES;LIBRARIES;PROGRAMS")
  add_executable(${name} ${arg_SOURCES})
  set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ${arg_EXCLUDE_FROM_ALL})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES})
  lockstep_build_fast(${name})
  if(arg_PROGRAMS)
    add_dependencies(${name} ${arg_PROGRAMS})
  endif()
endfunction()
