lockstep_library(test_fuzz SOURCES target.cpp PUBLIC lockstep::test_support)
lockstep_test(fuzz SOURCES replay_test.cpp LIBRARIES lockstep::test_fuzz)
add_custom_target(fuzzers)

# lockstep_fuzz_target(NAME LIBRARIES libraries...)
# NAME.cpp holds a fuzz::Target, and corpus/NAME the inputs that test_fuzz gives it. The fuzz preset also makes the
# libFuzzer program fuzz_NAME of it, which run.sh starts with NAME.dict, if there is one.
function(lockstep_fuzz_target name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LIBRARIES")
  if(LOCKSTEP_SANITIZERS MATCHES "fuzzer")
    add_executable(fuzz_${name} ${name}.cpp)
    target_link_libraries(fuzz_${name} PRIVATE ${arg_LIBRARIES} lockstep::test_fuzz -fsanitize=fuzzer)
    target_compile_options(fuzz_${name} PRIVATE -O1)
    set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${program_folder}")
    add_dependencies(fuzzers fuzz_${name})
  endif()
  target_sources(test_fuzz PRIVATE ${name}.cpp)
  target_link_libraries(test_fuzz PRIVATE ${arg_LIBRARIES})
endfunction()

# What a model brings.
lockstep_fuzz_target(config LIBRARIES lockstep::planner)
lockstep_fuzz_target(template LIBRARIES lockstep::text)
lockstep_fuzz_target(response LIBRARIES lockstep::text)
lockstep_fuzz_target(tokenizer LIBRARIES lockstep::text)
lockstep_fuzz_target(safetensors LIBRARIES lockstep::checkpoint)
lockstep_fuzz_target(gguf LIBRARIES lockstep::checkpoint lockstep::model lockstep::text)
lockstep_fuzz_target(torch LIBRARIES lockstep::checkpoint)

# What describes a cluster, or crosses it.
lockstep_fuzz_target(hostfile LIBRARIES lockstep::cluster)
lockstep_fuzz_target(frames LIBRARIES lockstep::job lockstep::daemon)

# What a user or a client hands in.
lockstep_fuzz_target(incident LIBRARIES lockstep::job)
lockstep_fuzz_target(request LIBRARIES lockstep::serving)
lockstep_fuzz_target(schema LIBRARIES lockstep::grammar)

lockstep_compile_together(test_fuzz)
