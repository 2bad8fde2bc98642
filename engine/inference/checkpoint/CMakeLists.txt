lockstep_library(checkpoint BY_FOLDER
  SOURCES
    binary_file.cpp checkpoint.cpp config_reader.cpp expert_stacks.cpp model_path.cpp pickle.cpp safetensors.cpp
    tensor_values.cpp torch_file.cpp unsupported.cpp weight_files.cpp zip_archive.cpp
    gguf/architectures.cpp gguf/config.cpp gguf/file_names.cpp gguf/header.cpp gguf/metadata.cpp gguf/model.cpp
    gguf/rope_keys.cpp gguf/tensor_names.cpp gguf/tensor_types.cpp gguf/tensors.cpp gguf/translations.cpp
    gguf/vocabulary.cpp
    quantised/affine_source.cpp quantised/fp4.cpp quantised/matrices.cpp quantised/module_parts.cpp quantised/part.cpp
    quantised/qweight.cpp quantised/scaled_rows.cpp quantised/settings.cpp quantised/unpack.cpp
  PUBLIC lockstep::api
  PRIVATE lockstep::unicode)

# At -O2, GCC vectorises no loop of unknown length.
lockstep_compile_alone(gguf/tensor_types.cpp -O3)
lockstep_compile_alone(quantised/unpack.cpp -O3)
