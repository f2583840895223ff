include(register.cmake)
include(labels.cmake)

# What a suite needs is required if tests were asked for. Otherwise the suite reports a skip.
function(do_without suite need)
  if(NOT TRELLIS_TESTS STREQUAL AUTO)
    message(FATAL_ERROR "TRELLIS_TESTS is ${TRELLIS_TESTS}, but ${need} was not found. "
      "Run scripts/setup test, or set TRELLIS_TESTS to AUTO or OFF.")
  endif()
  message(STATUS "The ${suite} tests are left out: ${need} was not found")
  add_skipped_test(${suite} "${need} was not found; run scripts/setup test")
endfunction()

add_subdirectory(fuzz)

pkg_check_modules(CUNIT IMPORTED_TARGET cunit)
if(NOT CUNIT_FOUND)
  do_without(C-and-Python CUnit)
  return()
endif()

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support})
target_link_libraries(test_support PUBLIC trellis_base PkgConfig::CUNIT)
target_compile_definitions(test_support PRIVATE TRELLIS_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")

# Whoever links the conformance suite supplies the back ends, so it brings in neither CUnit nor MPI.
file(GLOB conformance CONFIGURE_DEPENDS conformance/*.c)
add_library(conformance STATIC ${conformance})
target_link_libraries(conformance PUBLIC trellis_base)

# Under the name of each source folder, test_<name>.c is a CUnit program, and probe_<name>.c is a
# program that a Python test drives. The folder's other C files are shared between them.
foreach(folder base arch shard comm text kernels kv model engine serve dit calibrate perf launcher)
  file(GLOB_RECURSE shared CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${folder}/*.c)
  set(programs ${shared})
  list(FILTER programs INCLUDE REGEX "/(test|probe)_[^/]*$")
  list(FILTER shared EXCLUDE REGEX "/(test|probe)_[^/]*$")
  foreach(program ${programs})
    string(REGEX REPLACE "\\.c$" "" name ${program})
    string(REPLACE "/" "_" target ${name})
    add_executable(${target} ${program} ${shared})
    target_link_libraries(${target} PRIVATE conformance trellis_launcher test_support)
    if(name MATCHES "/test_")
      add_program_test(${name} ${target})
    endif()
  endforeach()
endforeach()

target_sources(dit_source_test_source PRIVATE shard/toy.c)

# The conformance test reports a skip for each instruction set that is built and that the host lacks.
get_directory_property(isas DIRECTORY ${PROJECT_SOURCE_DIR}/kernels BUILDSYSTEM_TARGETS)
list(FILTER isas INCLUDE REGEX "^isa_")
list(TRANSFORM isas REPLACE "^isa_(.*)" "\"\\1\"")
list(TRANSFORM isas REPLACE "_" "-")
list(JOIN isas "," isas)
target_compile_definitions(kernels_test_conformance PRIVATE BUILT_ISAS=${isas})

add_executable(harness_probe_outcomes harness/probe_outcomes.c)
target_link_libraries(harness_probe_outcomes PRIVATE test_support)

# cross/test_aarch64.py compiles this again, with the same flags, for the other processor.
add_executable(cross_probe_bits cross/probe_bits.c)
target_link_libraries(cross_probe_bits PRIVATE conformance trellis_backends)

add_library(slurm_late_fence MODULE slurm/late_fence.c)
target_link_libraries(slurm_late_fence PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# The system's interpreter comes first, because the set-up script installs the modules there.
foreach(candidate /usr/bin/python3 python3)
  execute_process(COMMAND ${candidate} -c "import numpy, pytest"
    RESULT_VARIABLE missing OUTPUT_QUIET ERROR_QUIET)
  if(NOT missing)
    set(python ${candidate})
    break()
  endif()
endforeach()
if(NOT python)
  do_without(Python "Python with NumPy and pytest")
  return()
endif()

file(GLOB_RECURSE scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
foreach(script ${scripts})
  string(REGEX REPLACE "\\.py$" "" name ${script})
  find_labels(${name})
  if(name MATCHES "^(kernels/cuda|gpusim)/" AND NOT TRELLIS_NVCC)
    add_skipped_test(${name} "the build has no CUDA back end")
  elseif(nccl IN_LIST labels AND NOT TRELLIS_NCCL_INCLUDE)
    add_skipped_test(${name} "the build has no NCCL")
  elseif(packaging IN_LIST labels AND (TRELLIS_SANITIZE OR TRELLIS_FUZZ))
    add_skipped_test(${name} "a sanitized build is not packaged, emulated or run under a scheduler")
  else()
    add_python_test(${name} ${python})
  endif()
endforeach()
