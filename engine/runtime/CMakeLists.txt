lockstep_library(runtime
  SOURCES fingerprint.cpp page_pool.cpp
          generation.cpp intake.cpp leader.cpp rank.cpp request.cpp sampler.cpp scheduler.cpp step_plan.cpp 
          token_weights.cpp worker.cpp
  PUBLIC lockstep::plan lockstep::text
  PRIVATE lockstep::checkpoint)

# Its loops run over a whole vocabulary for each sampled token. Neither option changes a result.
set_source_files_properties(token_weights.cpp PROPERTIES COMPILE_OPTIONS "-ftree-vectorize;-fno-trapping-math")
