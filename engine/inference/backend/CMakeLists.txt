lockstep_library(backend
  SOURCES gather.cpp logits.cpp sampler.cpp shared_prefixes.cpp token_weights.cpp
  PUBLIC lockstep::recorder)

# Its loops run over a whole vocabulary for each sampled token. Neither option changes a result.
lockstep_compile_alone(token_weights.cpp -ftree-vectorize -fno-trapping-math)
