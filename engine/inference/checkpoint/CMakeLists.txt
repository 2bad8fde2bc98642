lockstep_library(checkpoint
  SOURCES
    binary_file.cpp checkpoint.cpp pickle.cpp safetensors.cpp tensor_values.cpp torch_file.cpp unsupported.cpp
    weight_files.cpp zip_archive.cpp
  PUBLIC lockstep::os)
