# Lets the programs find llguidance, which they open at run time as libllguidance.so. Nothing here
# needs the library to exist yet, so scripts/setup may run after CMake.
set(TRELLIS_LLGUIDANCE_DIR ${PROJECT_SOURCE_DIR}/build/llguidance CACHE PATH
  "The folder that holds libllguidance.so")

# Run paths lead to this link from each program's own place, so the checkout's path may hold any
# character, and a program that is copied elsewhere runs without the library.
set(llguidance_link ${PROJECT_BINARY_DIR}/private-lib)
file(CREATE_LINK ${TRELLIS_LLGUIDANCE_DIR} ${llguidance_link} SYMBOLIC)

# Gives that run path to the programs of a source folder and of the folders below it.
function(add_llguidance_run_paths folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    get_target_property(place ${target} RUNTIME_OUTPUT_DIRECTORY)
    if(NOT place)
      get_target_property(place ${target} BINARY_DIR)
    endif()
    if(type STREQUAL EXECUTABLE AND NOT target STREQUAL gpu-check)
      file(RELATIVE_PATH path ${place} ${llguidance_link})
      set_property(TARGET ${target} APPEND PROPERTY BUILD_RPATH "$ORIGIN/${path}")
      # AddressSanitizer calls dlopen from its own library, which inherits only DT_RPATH.
      if(TRELLIS_SANITIZE OR TRELLIS_FUZZ)
        set_property(TARGET ${target} APPEND PROPERTY LINK_OPTIONS LINKER:--disable-new-dtags)
      endif()
    endif()
  endforeach()
  get_directory_property(folders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(below ${folders})
    add_llguidance_run_paths(${below})
  endforeach()
endfunction()
