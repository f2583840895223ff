cmake_minimum_required(VERSION 3.18)
project(trellis-dist VERSION 0.1.0 LANGUAGES C)

option(TRELLIS_WERROR "Treat compiler warnings as errors" OFF)
option(TRELLIS_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(TRELLIS_TESTS "Build the tests, which need CUnit" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Assertions stay on: they guard our own invariants and none sits in an inner loop.
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# A contracted multiply-add would make results depend on the compiler.
add_compile_options(-ffp-contract=off -fno-math-errno
  -Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2
  -Wno-missing-field-initializers)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64 TRELLIS_VERSION="${PROJECT_VERSION}")
include_directories(${PROJECT_SOURCE_DIR})
if(TRELLIS_WERROR)
  add_compile_options(-Werror)
endif()
if(TRELLIS_SANITIZE)
  add_compile_options(-g -fno-omit-frame-pointer -fsanitize=address,undefined
    -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Threads REQUIRED)
find_package(MPI REQUIRED COMPONENTS C)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(CURL REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
include(cmake/find_cuda.cmake)

# Builds the C files of a folder as the library trellis_<folder>, linked to the remaining arguments.
# Files named cuda_* and nccl_* are left out of a build without those.
function(add_folder folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
  list(FILTER sources EXCLUDE REGEX "/main\\.c$")
  if(NOT TRELLIS_NVCC)
    list(FILTER sources EXCLUDE REGEX "/cuda_[^/]*$")
  endif()
  if(NOT TRELLIS_NCCL_INCLUDE)
    list(FILTER sources EXCLUDE REGEX "/nccl_[^/]*$")
  endif()
  add_library(trellis_${folder} STATIC ${sources})
  target_link_libraries(trellis_${folder} PUBLIC ${ARGN})
endfunction()

add_folder(base PkgConfig::JANSSON PkgConfig::UTF8PROC OpenSSL::Crypto Threads::Threads m
  ${CMAKE_DL_LIBS})
if(TRELLIS_NVCC)
  target_include_directories(trellis_base SYSTEM PUBLIC ${TRELLIS_CUDA_INCLUDE})
  target_compile_definitions(trellis_base PUBLIC TRELLIS_HAS_CUDA)
endif()
add_folder(shard trellis_base CURL::libcurl)
set_source_files_properties(shard/tiling.c PROPERTIES COMPILE_OPTIONS -O3)
add_folder(comm trellis_base MPI::MPI_C)
if(TRELLIS_NCCL_INCLUDE)
  target_include_directories(trellis_comm SYSTEM PRIVATE ${TRELLIS_NCCL_INCLUDE})
  target_compile_definitions(trellis_comm PUBLIC TRELLIS_HAS_NCCL)
endif()
add_folder(text trellis_base PkgConfig::PCRE2)
add_subdirectory(kernels)
add_folder(kv trellis_kernels trellis_shard)
add_folder(model trellis_kv)
file(GLOB builtin_files model/builtin/*)
set_source_files_properties(model/builtin.c PROPERTIES OBJECT_DEPENDS "${builtin_files}"
  COMPILE_DEFINITIONS BUILTIN_FOLDER="${PROJECT_SOURCE_DIR}/model/builtin/")
add_folder(engine trellis_model)
set_source_files_properties(model/rope.c PROPERTIES COMPILE_OPTIONS -O3)
add_folder(launcher trellis_engine trellis_text)

add_executable(trellis-dist launcher/main.c)
target_link_libraries(trellis-dist PRIVATE trellis_launcher)

if(TRELLIS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
