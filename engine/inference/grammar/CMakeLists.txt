lockstep_library(grammar
  SOURCES answer_grammar.cpp grammar.cpp pattern.cpp schema.cpp schema_document.cpp utf8_masks.cpp xgrammar_call.cpp
  PUBLIC lockstep::text
  PRIVATE lockstep::unicode xgrammar)
