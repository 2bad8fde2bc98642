lockstep_library(cluster
  SOURCES
    bundle/bootstrap.cpp bundle/bundle.cpp bundle/node_channel.cpp bundle/relay_channel.cpp
    hostfile/forwarded_settings.cpp hostfile/host_filter.cpp hostfile/host_names.cpp hostfile/hostfile.cpp
    hostfile/hostfile_line.cpp hostfile/hostfile_text.cpp
    ssh/askpass.cpp ssh/key_login.cpp ssh/known_hosts.cpp ssh/login_dialogue.cpp ssh/login_memory.cpp
    ssh/openssh_shell.cpp ssh/ssh_command.cpp ssh/ssh_config.cpp ssh/ssh_connection.cpp ssh/ssh_shell.cpp
    ssh/tcp_connect.cpp
  PUBLIC lockstep::os
  PRIVATE lockstep::protocol lockstep::unicode PkgConfig::LibSsh PkgConfig::Utf8proc PkgConfig::XxHash)
