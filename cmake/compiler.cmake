if(NOT CMAKE_BUILD_TYPE AND NOT SHERWOOD_SANITIZE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Some packages set this later, and a second configure would then rebuild all.
set(THREADS_PREFER_PTHREAD_FLAG ON)
include_directories(${PROJECT_SOURCE_DIR})

# Most of the time to compile a file, or to lint it, goes on its headers. So a
# target's files are compiled as one, but for those that are set apart.
option(CMAKE_UNITY_BUILD "Compile each target's files as one" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
function(sherwood_compile_apart)
  set_source_files_properties(${ARGN} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# For files that use CLI11, which takes most of a minute to optimize.
function(sherwood_compile_unoptimized)
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS -O0)
endfunction()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

# A fused multiply-add rounds once where other CPUs round twice, and stored
# values must have the same bits everywhere.
set(flags -ffp-contract=off -fno-math-errno -fno-semantic-interposition
          -Wall -Wextra -Wno-missing-field-initializers)
if(SHERWOOD_SANITIZE)
  list(APPEND flags -fsanitize=${SHERWOOD_SANITIZE} -fno-sanitize-recover=all
                    -g1 -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${SHERWOOD_SANITIZE})
  # nvcc sanitizes nothing, so with a release's flags its objects are cached.
  set(CMAKE_CUDA_FLAGS "-O3 -DNDEBUG" CACHE STRING "")
endif()
# Clang 18 renamed some templates, which the system's Abseil has by GCC's names.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 18)
  list(APPEND flags -fclang-abi-compat=17)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${flags}>")

# Sanitized builds are unoptimized, which halves their compile time. This is
# for the targets whose loops would then make the tests too slow.
function(sherwood_optimize_when_sanitized target)
  if(SHERWOOD_SANITIZE)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
  endif()
endfunction()
