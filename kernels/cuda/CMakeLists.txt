lockstep_library(cuda_loader SOURCES loader.cpp monitor.cpp PUBLIC lockstep::backend)
