lockstep_library(checkpoint
  SOURCES checkpoint.cpp download.cpp http.cpp hub_cache.cpp hub_client.cpp hub_settings.cpp locate.cpp safetensors.cpp
          weight_files.cpp
  PUBLIC lockstep::base
  PRIVATE CURL::libcurl OpenSSL::Crypto)
