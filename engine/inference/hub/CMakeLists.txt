lockstep_library(hub
  SOURCES
    content_hashes.cpp download.cpp http.cpp hub_cache.cpp hub_client.cpp hub_settings.cpp locate.cpp shared_disk.cpp
  PUBLIC lockstep::api
  PRIVATE lockstep::checkpoint CURL::libcurl OpenSSL::Crypto PkgConfig::XxHash)
