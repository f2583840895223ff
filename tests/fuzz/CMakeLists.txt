file(GLOB targets CONFIGURE_DEPENDS *_targets.c)
add_library(fuzz_targets STATIC fuzz.c jinja_grammar.c model.c mutate.c ${targets})
target_link_libraries(fuzz_targets PUBLIC trellis_launcher)
set_source_files_properties(fuzz.c PROPERTIES
  COMPILE_DEFINITIONS PROJECT_ROOT="${PROJECT_SOURCE_DIR}")

add_executable(fuzz_replay replay.c)
target_link_libraries(fuzz_replay PRIVATE fuzz_targets)
add_program_test(fuzz/replay fuzz_replay)

if(TRELLIS_FUZZ)
  # With a small budget a long rendering ends at once, so that a slow one shows uncounted work.
  set_source_files_properties(${PROJECT_SOURCE_DIR}/text/jinja/render.c
    TARGET_DIRECTORY trellis_text PROPERTIES COMPILE_DEFINITIONS JINJA_STEP_BUDGET=200000)
  # No target runs a kernel, and the unrolled ones take many minutes to instrument.
  get_directory_property(kernel_targets DIRECTORY ${PROJECT_SOURCE_DIR}/kernels BUILDSYSTEM_TARGETS)
  list(FILTER kernel_targets INCLUDE REGEX "^isa_")
  foreach(target ${kernel_targets})
    target_compile_options(${target} PRIVATE -fno-sanitize=all -O0 -g0)
  endforeach()
  # The mutator's own coverage and comparisons would only mislead libFuzzer.
  set_source_files_properties(mutate.c fuzzer.c jinja_grammar.c PROPERTIES
    COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
  add_executable(fuzzer fuzzer.c exact_arena.c)
  target_link_libraries(fuzzer PRIVATE fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
