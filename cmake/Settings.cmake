set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# CMake before 3.25.2 doesn't know that nvcc has C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared) # The one that LibTorch uses, and not a second copy.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Most of a file's time, in the compiler and in clang-tidy, goes on the libraries' headers. Compiled
# in batches, files share that cost; names in unnamed namespaces must then differ within a target.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Werror;-Wno-missing-field-initializers>")
# In a batch, GCC mistakes each source file for a header.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
add_link_options(LINKER:--as-needed)
if(MUSTER_SANITIZER)
  # No -O1: unoptimised code builds sooner, and these tests are short.
  set(CMAKE_CXX_FLAGS_RELEASE "-O0 -g1 -DNDEBUG -fsanitize=${MUSTER_SANITIZER}")
endif()
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/generated)

# With paths made relative to the checkout, every clone hits the same cache entries.
find_program(CCACHE ccache)
if(CCACHE AND MUSTER_CCACHE_DIR)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CCACHE} cache_dir=${MUSTER_CCACHE_DIR} base_dir=${PROJECT_SOURCE_DIR} hash_dir=false
      depend_mode=true sloppiness=pch_defines,time_macros,include_file_mtime,include_file_ctime)
endif()
