lockstep_library(text BY_FOLDER
  SOURCES
    answer_format.cpp chat_encoder.cpp chat_template.cpp chat_variables.cpp stop_strings.cpp text_stream.cpp
    tokenizer.cpp tokenizer_settings.cpp
    jinja/characters.cpp jinja/evaluator.cpp jinja/expression_parser.cpp jinja/filters.cpp jinja/format.cpp
    jinja/functions.cpp jinja/lexer.cpp jinja/methods.cpp jinja/numbers.cpp jinja/operators.cpp jinja/parser.cpp
    jinja/predicates.cpp jinja/print.cpp jinja/sequence_filters.cpp jinja/string_methods.cpp jinja/text_filters.cpp
    jinja/value.cpp
    response/builtin_formats.cpp response/content_parsers.cpp response/regex.cpp response/response_parser.cpp
    response/response_template.cpp response/tool_types.cpp
    tokenizer/added_tokens.cpp tokenizer/bpe.cpp tokenizer/byte_spelling.cpp tokenizer/decoder.cpp tokenizer/model.cpp
    tokenizer/normalizer.cpp tokenizer/older_files.cpp tokenizer/pattern.cpp tokenizer/pipeline.cpp
    tokenizer/pre_tokenizer.cpp tokenizer/sentencepiece.cpp tokenizer/sentencepiece_bpe.cpp
    tokenizer/gguf_vocabulary.cpp tokenizer/tokenizer_files.cpp
  PUBLIC lockstep::api lockstep::unicode
  # Oniguruma exports a regcomp and a regexec of its own. With libc before it, other libraries still get libc's.
  # It goes by its file name, since g++ moves a plain -lc to the end.
  PRIVATE lockstep::checkpoint -l:libc.so.6 PkgConfig::Oniguruma PkgConfig::Pcre2 PkgConfig::Utf8proc)
