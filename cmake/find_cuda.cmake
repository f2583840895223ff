# Looks for the CUDA toolkit and NCCL's header. No library of either is linked.
#
# Sets TRELLIS_NVCC and TRELLIS_CUDA_INCLUDE if the CUDA back end is built, and then
# TRELLIS_NCCL_INCLUDE if NCCL is too. Otherwise they are empty.
set(TRELLIS_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
set_property(CACHE TRELLIS_CUDA PROPERTY STRINGS AUTO ON OFF)
set(TRELLIS_CUDA_ARCHS "80;89;90;100;120" CACHE STRING
  "Chips that get machine code, or none; the driver compiles PTX for the others")

set(TRELLIS_NVCC "")
set(TRELLIS_CUDA_INCLUDE "")
set(TRELLIS_NCCL_INCLUDE "")

# Sets `obstacle` to why the toolkit cannot be used, or to nothing.
function(find_toolkit)
  set(obstacle "" PARENT_SCOPE)
  find_program(CUDA_NVCC_EXECUTABLE nvcc PATH_SUFFIXES bin
    HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda)
  if(NOT CUDA_NVCC_EXECUTABLE)
    set(obstacle "nvcc was not found; put it on PATH, or set CUDA_HOME" PARENT_SCOPE)
    return()
  endif()
  get_filename_component(real_nvcc ${CUDA_NVCC_EXECUTABLE} REALPATH)
  get_filename_component(toolkit ${real_nvcc}/../.. ABSOLUTE)
  find_path(CUDA_INCLUDE_DIR cuda.h HINTS ${toolkit}
    PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include targets/sbsa-linux/include)
  find_path(NCCL_INCLUDE_DIR nccl.h PATH_SUFFIXES include
    HINTS ENV NCCL_HOME ENV NCCL_ROOT ${CUDA_INCLUDE_DIR})
  execute_process(COMMAND ${CUDA_NVCC_EXECUTABLE} --version OUTPUT_VARIABLE banner ERROR_QUIET)
  string(REGEX MATCH "release ([0-9.]+)" release "${banner}")
  if(NOT release OR CMAKE_MATCH_1 VERSION_LESS 12.0)
    set(obstacle "${CUDA_NVCC_EXECUTABLE} is not from CUDA 12.0 or later" PARENT_SCOPE)
  elseif(NOT CUDA_INCLUDE_DIR)
    set(obstacle "cuda.h was not found; set CUDA_INCLUDE_DIR" PARENT_SCOPE)
  elseif(NOT NVCC_THAT_WORKS STREQUAL CUDA_NVCC_EXECUTABLE)
    # nvcc refuses a host compiler that is missing, or newer than it knows.
    set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/nvcc_probe)
    file(WRITE ${probe}.cu "__global__ void probe() {}\n")
    execute_process(COMMAND ${CUDA_NVCC_EXECUTABLE} -arch=compute_80 -ptx ${probe}.cu -o ${probe}.ptx
      RESULT_VARIABLE failed OUTPUT_VARIABLE output ERROR_VARIABLE output)
    if(failed)
      set(obstacle "${CUDA_NVCC_EXECUTABLE} cannot compile a kernel: ${output}" PARENT_SCOPE)
    else()
      set(NVCC_THAT_WORKS ${CUDA_NVCC_EXECUTABLE} CACHE INTERNAL "")
    endif()
  endif()
endfunction()

string(TOUPPER "${TRELLIS_CUDA}" cuda_choice)
if(NOT cuda_choice)
  message(STATUS "The CUDA back end is left out: TRELLIS_CUDA is OFF")
  return()
endif()
find_toolkit()
if(obstacle AND cuda_choice STREQUAL "AUTO")
  message(STATUS "The CUDA back end is left out: ${obstacle}")
  return()
elseif(obstacle)
  message(FATAL_ERROR "TRELLIS_CUDA is ON, but ${obstacle}")
endif()

set(TRELLIS_NVCC ${CUDA_NVCC_EXECUTABLE})
set(TRELLIS_CUDA_INCLUDE ${CUDA_INCLUDE_DIR})
message(STATUS "The CUDA back end is built with ${TRELLIS_NVCC}")
if(NCCL_INCLUDE_DIR)
  file(STRINGS ${NCCL_INCLUDE_DIR}/nccl.h has_config REGEX "NCCL_CONFIG_INITIALIZER")
endif()
if(has_config)
  set(TRELLIS_NCCL_INCLUDE ${NCCL_INCLUDE_DIR})
else()
  message(STATUS "NCCL is left out, so GPUs exchange through host memory: no nccl.h of 2.14 or "
    "later was found; set NCCL_HOME")
endif()
