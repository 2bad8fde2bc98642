lockstep_program(lockstep-node SOURCES main.cpp LIBRARIES lockstep::agent lockstep::cpu lockstep::cuda_loader)
# A bundle keeps its libraries in ../lib. Only the old RPATH also finds the libraries that those need.
target_link_options(lockstep-node PRIVATE LINKER:--disable-new-dtags)
set_target_properties(lockstep-node PROPERTIES BUILD_RPATH "$ORIGIN/../lib" INSTALL_RPATH "$ORIGIN/../lib")
