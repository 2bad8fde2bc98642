lockstep_library(test_whole_model SOURCES whole_model.cpp
  PUBLIC lockstep::model lockstep::test_device
  PRIVATE lockstep::checkpoint)

lockstep_test(model
  SOURCES adapter_test.cpp checkpoint_match_test.cpp config_keys_test.cpp edited_model.cpp families_test.cpp
          full_size_blocks_test.cpp full_size_test.cpp gguf_test.cpp model_test.cpp offload_test.cpp quantize_test.cpp
          unlike_layers_test.cpp
  LIBRARIES lockstep::checkpoint lockstep::cpu lockstep::test_gguf lockstep::test_whole_model)

lockstep_benchmark(perplexity SOURCES ../../benchmarks/perplexity.cpp LIBRARIES lockstep::test_whole_model lockstep::text)
