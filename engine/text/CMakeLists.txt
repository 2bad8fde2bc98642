lockstep_library(text
  SOURCES chat_encoder.cpp chat_template.cpp encoding.cpp stop_strings.cpp text_stream.cpp tokenizer.cpp
          tokenizer_settings.cpp utf8.cpp
          jinja/characters.cpp jinja/evaluator.cpp jinja/expression_parser.cpp jinja/filters.cpp jinja/format.cpp
          jinja/functions.cpp jinja/lexer.cpp jinja/methods.cpp jinja/numbers.cpp jinja/operators.cpp
          jinja/parser.cpp jinja/predicates.cpp jinja/print.cpp jinja/sequence_filters.cpp jinja/string_methods.cpp
          jinja/text_filters.cpp jinja/value.cpp
          tokens/added_tokens.cpp tokens/bpe.cpp tokens/byte_spelling.cpp tokens/decoder.cpp tokens/model.cpp
          tokens/normalizer.cpp tokens/older_files.cpp tokens/pattern.cpp tokens/pipeline.cpp tokens/pre_tokenizer.cpp
          tokens/sentencepiece.cpp tokens/sentencepiece_bpe.cpp tokens/tokenizer_files.cpp
  PUBLIC lockstep::backend
  # Oniguruma exports a regcomp and a regexec of its own. With libc before it, other libraries still get libc's.
  # It goes by its file name, since g++ moves a plain -lc to the end.
  PRIVATE -l:libc.so.6 PkgConfig::Oniguruma PkgConfig::Utf8proc)
