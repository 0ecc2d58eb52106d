cmake_minimum_required(VERSION 3.22)
project(sherwood VERSION 0.1.0 LANGUAGES C CXX)

option(SHERWOOD_TESTS "Build the tests" ON)
option(SHERWOOD_BENCHMARKS "Build the benchmarks" ON)
option(SHERWOOD_CUDA "Build sherwood::cuda if nvcc is found" ON)
option(SHERWOOD_KERNELS_ONLY
       "Build only the CUDA kernels, their tests and their benchmark" OFF)
set(SHERWOOD_SANITIZE "" CACHE STRING "A value for -fsanitize, such as thread")

include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/cuda.cmake)
enable_testing()

if(SHERWOOD_HAS_CUDA)
  add_subdirectory(client/cuda)
  if(SHERWOOD_TESTS)
    add_subdirectory(tests/cuda)
  endif()
  if(SHERWOOD_BENCHMARKS)
    add_subdirectory(bench/cuda)
  endif()
endif()
