lockstep_library(hub
  SOURCES
    content_hashes.cpp download.cpp gguf_choice.cpp http.cpp hub_cache.cpp hub_client.cpp hub_settings.cpp locate.cpp
    remote_file.cpp retry.cpp shared_disk.cpp
  PUBLIC lockstep::api
  PRIVATE lockstep::checkpoint CURL::libcurl OpenSSL::Crypto PkgConfig::XxHash)
