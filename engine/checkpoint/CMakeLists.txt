lockstep_library(checkpoint
  SOURCES binary_file.cpp checkpoint.cpp download.cpp http.cpp hub_cache.cpp hub_client.cpp hub_settings.cpp locate.cpp
          content_hashes.cpp pickle.cpp safetensors.cpp shared_disk.cpp tensor_values.cpp torch_file.cpp
          unsupported.cpp weight_files.cpp zip_archive.cpp
  PUBLIC lockstep::base
  PRIVATE CURL::libcurl OpenSSL::Crypto PkgConfig::XxHash)
