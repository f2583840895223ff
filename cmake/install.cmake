# What `cmake --install` copies: the program, llguidance, the manual page, the docs and the Slurm
# scripts.
include(GNUInstallDirs)

# Appends to the global property linked_files the libraries that a target links, at any depth.
function(collect_linked_files item)
  get_property(seen GLOBAL PROPERTY linked_targets)
  if(TARGET ${item} AND NOT item IN_LIST seen)
    set_property(GLOBAL APPEND PROPERTY linked_targets ${item})
    set(properties INTERFACE_LINK_LIBRARIES)
    get_target_property(type ${item} TYPE)
    get_target_property(is_imported ${item} IMPORTED)
    if(is_imported AND NOT type STREQUAL "INTERFACE_LIBRARY")
      list(APPEND properties LOCATION)
    endif()
    foreach(property ${properties})
      get_target_property(parts ${item} ${property})
      foreach(part ${parts})
        collect_linked_files(${part})
      endforeach()
    endforeach()
  elseif(item MATCHES "^/.*\\.so[.0-9]*$")
    set_property(GLOBAL APPEND PROPERTY linked_files ${item})
  endif()
endfunction()

# The folders of those libraries and of LAPACKE, other than the system's. CMake's own list leaves
# out whatever is on LIBRARY_PATH or inside the checkout, which is where modules and unpacked
# packages are.
function(find_library_folders out)
  collect_linked_files(trellis_launcher)
  get_property(files GLOBAL PROPERTY linked_files)
  find_library(LAPACKE_LIBRARY NAMES lapacke openblas NAMES_PER_DIR
    HINTS ${LAPACKE_INCLUDE}/.. ${LAPACKE_INCLUDE}/../.. PATH_SUFFIXES lib lib64)
  if(LAPACKE_LIBRARY)
    list(APPEND files ${LAPACKE_LIBRARY})
  endif()
  set(folders "")
  foreach(file ${files})
    get_filename_component(file ${file} REALPATH)
    get_filename_component(folder ${file} DIRECTORY)
    list(APPEND folders ${folder})
  endforeach()
  list(FILTER folders EXCLUDE REGEX "^(/usr)?/lib(64)?(/[^/]*-linux-gnu(/openblas-[^/]*)?)?$")
  list(REMOVE_DUPLICATES folders)
  set(${out} ${folders} PARENT_SCOPE)
endfunction()

# A private folder keeps llguidance apart from any other version. One that cargo built has no module.
set(private_lib lib/trellis-dist)
file(RELATIVE_PATH path ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_PREFIX}/${private_lib})
set_property(TARGET trellis-dist APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${path}")
foreach(name libllguidance.so llguidance-module.so LICENSE)
  get_filename_component(file ${TRELLIS_LLGUIDANCE_DIR}/${name} REALPATH)
  install(FILES ${file} DESTINATION ${private_lib} RENAME ${name} OPTIONAL)
endforeach()
install(CODE "if(NOT EXISTS [[${TRELLIS_LLGUIDANCE_DIR}/libllguidance.so]])
  message(WARNING [[${TRELLIS_LLGUIDANCE_DIR} has no libllguidance.so, so the installed program \
will refuse structured output. Run scripts/setup, and install again.]])
endif()")

find_library_folders(library_folders)
if(library_folders AND NOT CMAKE_CROSSCOMPILING)
  set_property(TARGET trellis-dist APPEND PROPERTY INSTALL_RPATH ${library_folders})
  # DT_RUNPATH would not cover the libraries that those need in turn.
  target_link_options(trellis-dist PRIVATE LINKER:--disable-new-dtags)
endif()
foreach(folder ${library_folders})
  string(FIND ${folder} ${PROJECT_SOURCE_DIR}/ position)
  if(position EQUAL 0)
    install(CODE "message(WARNING [[The installed program needs ${folder}, which is inside the \
checkout. To be free of it, set TRELLIS_PACKAGES as docs/guides/install.md says, and build \
anew.]])")
  endif()
endforeach()

# The page is made with the program, so that building that one target is enough to install.
set(manual_page ${PROJECT_BINARY_DIR}/trellis-dist.1)
set(manual_template ${PROJECT_SOURCE_DIR}/docs/reference/trellis-dist.1.in)
set(manual_script ${CMAKE_CURRENT_LIST_DIR}/write_manual.cmake)
set_property(TARGET trellis-dist APPEND PROPERTY LINK_DEPENDS ${manual_template} ${manual_script})
string(REPLACE ";" "|" emulator "${CMAKE_CROSSCOMPILING_EMULATOR}")
add_custom_command(TARGET trellis-dist POST_BUILD VERBATIM
  COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:trellis-dist> "-DEMULATOR=${emulator}"
    -DVERSION=${PROJECT_VERSION} -DTEMPLATE=${manual_template} -DPAGE=${manual_page}
    -P ${manual_script})

install(TARGETS trellis-dist)
if(TARGET gpu-check)
  install(PROGRAMS $<TARGET_FILE:gpu-check> TYPE BIN RENAME trellis-gpu-check OPTIONAL)
endif()
install(FILES ${manual_page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md TYPE DOC)
install(DIRECTORY docs TYPE DOC PATTERN *.in EXCLUDE)
install(DIRECTORY slurm DESTINATION ${CMAKE_INSTALL_DATADIR}/trellis-dist
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ
    WORLD_EXECUTE)
