# The man pages and shell completions, written from the options that the programs declare.
add_executable(write_reference completions.cpp main.cpp man_page.cpp)
target_link_libraries(write_reference PRIVATE lockstep::cli)
lockstep_compile_together(write_reference)
target_compile_options(write_reference PRIVATE -O0)
set_target_properties(write_reference PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

set(reference_files
  man/man1/lockstep.1 man/man1/lockstep-console.1
  bash-completion/completions/lockstep bash-completion/completions/lockstep-console
  zsh/vendor-completions/_lockstep zsh/vendor-completions/_lockstep-console
  fish/vendor_completions.d/lockstep.fish fish/vendor_completions.d/lockstep-console.fish)
list(TRANSFORM reference_files PREPEND "${PROJECT_BINARY_DIR}/share/")
add_custom_command(OUTPUT ${reference_files}
  COMMAND write_reference "${CMAKE_CURRENT_SOURCE_DIR}" "${PROJECT_BINARY_DIR}/share"
  DEPENDS write_reference completion.bash.in lockstep.1.in lockstep-console.1.in
  COMMENT "Writing the man pages and shell completions"
  VERBATIM)
add_custom_target(lockstep_reference ALL DEPENDS ${reference_files})
