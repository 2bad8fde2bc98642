lockstep_library(model
  SOURCES
    checkpoint_match.cpp config.cpp config_reader.cpp decoder.cpp description.cpp layer_stream.cpp loader.cpp
    quantize.cpp rope.cpp shard.cpp tensor_table.cpp weights.cpp workspace.cpp
    families/gpt2.cpp families/gpt_neo.cpp families/gptj.cpp families/llama.cpp families/mistral.cpp families/opt.cpp
    families/qwen.cpp families/rope_keys.cpp families/shared_keys.cpp
  PUBLIC lockstep::backend
  PRIVATE lockstep::checkpoint)

# At -O2, GCC vectorises no loop of unknown length.
lockstep_compile_alone(quantize.cpp -O3)
