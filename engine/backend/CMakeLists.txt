lockstep_library(backend SOURCES drill.cpp gather.cpp logits.cpp recorder.cpp site.cpp PUBLIC lockstep::base)
