if(NOT EXISTS ${TRELLIS_CUDA_INCLUDE}/cublas_v2.h)
  message(STATUS "gpu-check is left out: the CUDA toolkit has no cublas_v2.h")
  return()
endif()

# It calls nothing in the shared libraries that base/ names, so the linker drops them, and the
# program can be copied to any machine with a driver and as new a C library.
file(GLOB sources CONFIGURE_DEPENDS *.c ../conformance/*.c)
add_executable(gpu-check ${sources})
target_link_libraries(gpu-check PRIVATE trellis_backends)
target_link_options(gpu-check PRIVATE -Wl,--as-needed)
set_target_properties(gpu-check PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
