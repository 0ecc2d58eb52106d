# Sets SHERWOOD_HAS_CUDA, and enables the language if nvcc is there.

set(SHERWOOD_HAS_CUDA OFF)
if(SHERWOOD_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  if(SHERWOOD_KERNELS_ONLY)
    message(FATAL_ERROR "The kernels need nvcc 12 or later, which was not found")
  endif()
  message(STATUS "Building without sherwood::cuda, which needs nvcc 12 or later")
  return()
endif()

# Its objects are linked with the rest, so they must have the same C++ library.
if(NOT CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX} AND
   CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -ccbin ${CMAKE_CXX_COMPILER} -E -x cu /dev/null
                  RESULT_VARIABLE refused OUTPUT_QUIET ERROR_VARIABLE why)
  if(refused AND NOT SHERWOOD_KERNELS_ONLY)
    message(WARNING "Building without sherwood::cuda, since nvcc refuses this compiler:\n${why}")
    return()
  endif()
endif()

# Machine code for every listed GPU that the toolkit knows, so that the first
# call compiles nothing, and the newest one's PTX for GPUs yet to come.
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code
                  OUTPUT_VARIABLE known)
  foreach(architecture 75 80 86 89 90 100 120)
    if(known MATCHES "sm_${architecture}\n")
      list(APPEND architectures ${architecture}-real)
      set(newest ${architecture})
    endif()
  endforeach()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} ${newest}-virtual
      CACHE STRING "GPUs to build for")
endif()

if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
set(SHERWOOD_HAS_CUDA ON)

# CMake 3.25 does not know nvcc's flag for C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

# Without fused multiply-add, the kernels compute the same bits as the CPU does.
set(flags --expt-relaxed-constexpr --fmad=false --threads=0)
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
