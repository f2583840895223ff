# The PTX interpreter. Its loops over lanes are written for the vectoriser, which may turn a
# comparison of floats into a mask only if that cannot trap.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(gpusim_ptx STATIC ${sources})
set_target_properties(gpusim_ptx PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_compile_options(gpusim_ptx PRIVATE -O3 -fno-trapping-math)
target_link_libraries(gpusim_ptx PUBLIC trellis_base)

if(TRELLIS_TESTS AND TRELLIS_NVCC)
  add_subdirectory(../ptx_tests ${CMAKE_CURRENT_BINARY_DIR}/../ptx_tests)
endif()
