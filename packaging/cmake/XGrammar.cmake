# xgrammar, which no distribution has, from its makers' source archive. To build without a network, unpack that
# archive and name its folder in FETCHCONTENT_SOURCE_DIR_XGRAMMAR.

include(FetchContent)
# Its own CMakeLists.txt asks for LTO and Python bindings, and SOURCE_SUBDIR keeps it from being read.
FetchContent_Declare(xgrammar
  URL https://files.pythonhosted.org/packages/3a/2f/5bf8e8fa6619cff534932f79b0abc81a417d354bc5093252c1a6081d0a93/xgrammar-0.2.9.tar.gz
  URL_HASH SHA256=87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90
  TLS_VERIFY ON
  SOURCE_SUBDIR cpp/support)
FetchContent_MakeAvailable(xgrammar)

# Has `sources` name a copy of cpp/`file`, in which each pair of further arguments is a text and its replacement.
function(amend_xgrammar file)
  file(READ "${root}/cpp/${file}" code)
  math(EXPR last "${ARGC} - 1")
  foreach(new RANGE 2 ${last} 2)
    math(EXPR old "${new} - 1")
    string(FIND "${code}" "${ARGV${old}}" place)
    if(place EQUAL -1)
      message(FATAL_ERROR "xgrammar's ${file} lacks the text to amend: ${ARGV${old}}")
    endif()
    string(REPLACE "${ARGV${old}}" "${ARGV${new}}" code "${code}")
  endforeach()
  file(CONFIGURE OUTPUT "${xgrammar_BINARY_DIR}/${file}" CONTENT "namespace xgrammar { void CheckTime(); }\n@code@" @ONLY)
  list(REMOVE_ITEM sources "${root}/cpp/${file}")
  set(sources ${sources} "${xgrammar_BINARY_DIR}/${file}" PARENT_SCOPE)
endfunction()

block()
  set(root "${xgrammar_SOURCE_DIR}")
  file(GLOB sources "${root}/cpp/*.cc" "${root}/cpp/converter_ext/*.cc" "${root}/cpp/support/*.cc")

  # Each of these would let an answer through that its schema rules out.
  amend_xgrammar(json_schema_converter.cc
    # A string of bounded length must not hold control characters.
    [[AddCharacterClass({{'"', '"'},]] [[AddCharacterClass({{0, 0x1f}, {'"', '"'},]]
    # A range without a number would leave the value out.
    [[bool can_use_fsm =]]
    [[XGRAMMAR_CHECK(regex != "^()$") << "No number with at most six decimals lies between a minimum and its maximum.";
      bool can_use_fsm =]]
    # The fallback for a pattern knows nothing of JSON's quotes and escapes.
    [[return AddSubGrammar(Grammar::FromEBNF(]]
    [[XGRAMMAR_CHECK(!json_string) << "The pattern " << regex
          << " is malformed, repeats too much, or needs a character that JSON escapes.";
      return AddSubGrammar(Grammar::FromEBNF(]]
    # Between tags, white space would become part of a value, and a closing tag would count towards its length.
    [[WhitespaceExpression());
      elements.push_back(RuleRef(value_rule_id));
      elements.push_back(WhitespaceExpression());]]
    [[json_format_ == JSONFormat::kQwenXML ? ByteString("\n") : Empty());
      elements.insert(elements.end(), {RuleRef(value_rule_id), int32_t{elements.back()}});]]
    [[AddCharacterClass({{0, 0x10ffff}})]] [[AddCharacterClass({{0, '<' - 1}, {'<' + (spec.min_length > 0), 0x10ffff}})]])

  # A short pattern can take hours to compile or to match, so the innermost loops call a function that can throw.
  amend_xgrammar(earley_parser.cc "bool marker_present) {" "bool marker_present) { CheckTime();"
    "const uint8_t ch, bool debug_print) {" "const uint8_t ch, bool debug_print) { CheckTime();")
  amend_xgrammar(fsm.cc "int32_t min, int32_t max) {" "int32_t min, int32_t max) { CheckTime();")
  amend_xgrammar(grammar_builder.cc
    "(const GrammarExpr& grammar_expr) {" "(const GrammarExpr& grammar_expr) { CheckTime();")

  add_library(xgrammar STATIC ${sources})
  target_include_directories(xgrammar SYSTEM
    PUBLIC "${root}/include" "${root}/3rdparty/dlpack/include" PRIVATE "${root}/cpp" "${root}/3rdparty/picojson")
  # engine/inference/grammar/xgrammar_call.cpp takes its errors and warnings, and defines CheckTime().
  target_compile_definitions(xgrammar PRIVATE XGRAMMAR_LOG_CUSTOMIZE=1 XGRAMMAR_ENABLE_CPPTRACE=0)
  target_compile_options(xgrammar PRIVATE -w)
  set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)
endblock()
