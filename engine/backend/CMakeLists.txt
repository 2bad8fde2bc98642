lockstep_library(backend
  SOURCES drill.cpp gather.cpp logits.cpp recorder.cpp sampler.cpp site.cpp token_weights.cpp
  PUBLIC lockstep::base)

# Its loops run over a whole vocabulary for each sampled token. Neither option changes a result.
lockstep_compile_alone(token_weights.cpp -ftree-vectorize -fno-trapping-math)
