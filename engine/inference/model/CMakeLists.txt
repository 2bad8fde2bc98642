# A file in families/ is named after its model_type, and is all that a family needs.
file(GLOB family_files RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS families/*.cpp)
list(TRANSFORM family_files REPLACE "families/(.+)\\.cpp" "\\1" OUTPUT_VARIABLE families)
list(TRANSFORM families REPLACE ".+" "ModelConfig \\0(const ConfigReader& json)" OUTPUT_VARIABLE family_declarations)
list(TRANSFORM families REPLACE ".+" "{\"\\0\", \\0}" OUTPUT_VARIABLE family_entries)
list(JOIN family_entries ", " family_entries)
configure_file(families/common/list.cpp.in family_list.cpp @ONLY)

lockstep_library(model
  SOURCES
    config.cpp decoder.cpp description.cpp draft_config.cpp layout.cpp matrices.cpp shard.cpp workspace.cpp
    blocks/attention.cpp blocks/block_layout.cpp blocks/delta_net.cpp blocks/draft_input.cpp blocks/embedding.cpp
    blocks/experts.cpp blocks/head.cpp blocks/layer_embedding.cpp blocks/linear_layer.cpp blocks/mlp.cpp
    blocks/mlp_and_experts.cpp blocks/rope.cpp
    families/common/gemma.cpp families/common/qwen.cpp
    families/common/rope_keys.cpp families/common/shared_keys.cpp families/common/transformer.cpp
    ${family_files} ${CMAKE_CURRENT_BINARY_DIR}/family_list.cpp
    weights/adapter.cpp weights/adapter_config.cpp
    weights/checkpoint_match.cpp weights/layer_stream.cpp weights/loader.cpp weights/quantize.cpp
    weights/random_rows.cpp weights/stored_tensors.cpp weights/strip.cpp weights/tensor.cpp weights/weights.cpp
  PUBLIC lockstep::backend
  PRIVATE lockstep::checkpoint lockstep::text)

# At -O2, GCC vectorises no loop of unknown length, and it vectorises no choice that might trap.
lockstep_compile_alone(weights/quantize.cpp -O3 -fno-trapping-math)
