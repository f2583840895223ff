# Registers tests with CTest. A test is named by its path under tests/, without the extension.
#
# A test's program exits with 77 if it has no pass to report. For scripts/summarize-tests it prints
# lines of tab-separated fields: PASSED and a count, or SKIPPED or XFAILED, a case and a reason.

# Gives a label to the tests that the remaining arguments name.
function(label_tests label)
  foreach(name ${ARGN})
    set(path ${CMAKE_CURRENT_SOURCE_DIR}/${name})
    if(NOT name MATCHES "/test_[^/]*$" OR NOT (EXISTS ${path}.py OR EXISTS ${path}.c))
      message(FATAL_ERROR "tests/labels.cmake gives the label ${label} to ${name}, which is no test")
    endif()
    set_property(GLOBAL APPEND PROPERTY labels_of_${name} ${label})
  endforeach()
endfunction()

# Sets `labels` to those of a test. One that is not labelled `long` is `quick`.
function(find_labels name)
  get_property(found GLOBAL PROPERTY labels_of_${name})
  if(NOT long IN_LIST found)
    list(APPEND found quick)
  endif()
  set(labels ${found} PARENT_SCOPE)
endfunction()

# The remaining arguments are the command.
function(add_labelled_test name labels)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS "${labels}" SKIP_RETURN_CODE 77 TIMEOUT 3600
    ENVIRONMENT "TRELLIS_BUILD_DIR=${PROJECT_BINARY_DIR}")
  # The longest start first, so that none is left to run alone at the end.
  if(long IN_LIST labels AND longest IN_LIST labels)
    set_tests_properties(${name} PROPERTIES COST 200)
  elseif(long IN_LIST labels)
    set_tests_properties(${name} PROPERTIES COST 100)
  endif()
endfunction()

function(add_program_test name target)
  find_labels(${name})
  add_labelled_test(${name} "${labels}" ${target})
endfunction()

# Stands for a test that this build cannot run, so that the summary names it.
function(add_skipped_test name reason)
  find_labels(${name})
  add_labelled_test(${name} "${labels}" ${CMAKE_COMMAND} -E echo "SKIPPED\t\t${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)
endfunction()

# CTest has one status and one tier for a test. So the cases of a pytest file that have the mark
# `may_xfail` or `quick` become the tests NAME:may_xfail and NAME:quick.
function(add_python_test name python)
  set(script ${CMAKE_CURRENT_SOURCE_DIR}/${name}.py)
  set(pytest ${python} -B -m pytest -q -p no:cacheprovider ${script})
  find_labels(${name})
  file(READ ${script} text)
  if(text MATCHES "pytest\\.mark\\.may_xfail")
    add_labelled_test(${name}:may_xfail "${labels}" ${pytest} -m may_xfail)
    set(selection "not may_xfail")
  endif()
  if(long IN_LIST labels AND text MATCHES "pytest\\.mark\\.quick")
    list(TRANSFORM labels REPLACE "^long$" quick OUTPUT_VARIABLE quick_labels)
    add_labelled_test(${name}:quick "${quick_labels}" ${pytest} -m "quick and not may_xfail")
    list(APPEND selection "not quick")
  endif()
  list(JOIN selection " and " selection)
  add_labelled_test(${name} "${labels}" ${pytest} "-m=${selection}")
endfunction()
