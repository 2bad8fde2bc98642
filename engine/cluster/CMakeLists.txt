lockstep_library(cluster
  SOURCES
    authentication.cpp bootstrap.cpp bundle.cpp file_trust.cpp forwarded_settings.cpp
    host_filter.cpp host_names.cpp hostfile.cpp
    hostfile_line.cpp hostfile_text.cpp known_hosts.cpp login_memory.cpp node_channel.cpp relay_channel.cpp
    ssh_command.cpp ssh_config.cpp ssh_connection.cpp ssh_login.cpp subprocess.cpp tcp_connect.cpp waiting.cpp words.cpp
  PUBLIC lockstep::base
  PRIVATE lockstep::node_command lockstep::text PkgConfig::LibSsh PkgConfig::Utf8proc PkgConfig::XxHash)
