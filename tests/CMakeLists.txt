add_subdirectory(fuzz)

pkg_check_modules(CUNIT IMPORTED_TARGET cunit)
if(NOT CUNIT_FOUND)
  message(WARNING "CUnit was not found, so the tests are not built")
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
    target_link_libraries(${target} PRIVATE conformance trellis_${folder} test_support)
    if(name MATCHES "/test_")
      add_test(NAME ${name} COMMAND ${target})
      set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 3600)
    endif()
  endforeach()
endforeach()

target_sources(dit_test_source PRIVATE shard/toy.c)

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
  message(WARNING "No Python with numpy and pytest was found, so only the C tests will run")
  return()
endif()

file(GLOB_RECURSE scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
if(NOT TRELLIS_NVCC)
  list(FILTER scripts EXCLUDE REGEX "^(kernels/cuda|gpusim)/")
elseif(NOT TRELLIS_NCCL_INCLUDE)
  list(FILTER scripts EXCLUDE REGEX "^kernels/cuda/test_(choice|faults|gpu_kit|same_bits)|^gpusim/.*/test_nccl")
endif()
# These test scripts, packaging and another compiler, to which a sanitized build adds only time.
if(TRELLIS_SANITIZE OR TRELLIS_FUZZ)
  list(FILTER scripts EXCLUDE REGEX "^(cross|install|slurm)/|^kernels/cuda/test_gpu_kit")
endif()
foreach(script ${scripts})
  string(REGEX REPLACE "\\.py$" "" name ${script})
  add_test(NAME ${name} COMMAND ${python} -B -m pytest -q -rs -p no:cacheprovider ${script}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "TRELLIS_BUILD_DIR=${PROJECT_BINARY_DIR}" SKIP_RETURN_CODE 77 TIMEOUT 3600)
  # The longest start first, so that none is left to run alone at the end.
  if(name MATCHES "^slurm/|test_gpu_kit$")
    set_tests_properties(${name} PROPERTIES COST 200)
  elseif(name MATCHES "test_(same_bits|gpu_check|speed_evidence|comm|dit|hub|aarch64)$")
    set_tests_properties(${name} PROPERTIES COST 100)
  endif()
endforeach()
