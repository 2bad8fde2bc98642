lockstep_library(links
  SOURCES exchange.cpp inbox.cpp outbox.cpp rank_links.cpp tls_connect.cpp tls_link.cpp
  PUBLIC lockstep::backend
  PRIVATE OpenSSL::SSL)
