# find_package(sherwood) gives sherwood::client and sherwood::frozen.
# find_package(sherwood COMPONENTS cuda) also gives sherwood::cuda.
# find_package(sherwood COMPONENTS frozen) gives only that, and needs no gRPC.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(absl CONFIG)
include(${CMAKE_CURRENT_LIST_DIR}/sherwood-frozen-targets.cmake)
set(sherwood_frozen_FOUND TRUE)
if(sherwood_FIND_COMPONENTS STREQUAL "frozen")
  return()
endif()

# gRPC's own package looks for C libraries, and for protobuf.
enable_language(C)
find_dependency(OpenSSL 3)
find_dependency(gRPC CONFIG)
include(${CMAKE_CURRENT_LIST_DIR}/sherwood-client-targets.cmake)
set(sherwood_client_FOUND TRUE)

if("cuda" IN_LIST sherwood_FIND_COMPONENTS AND
   EXISTS ${CMAKE_CURRENT_LIST_DIR}/sherwood-cuda-targets.cmake)
  find_package(CUDAToolkit QUIET)
  if(CUDAToolkit_FOUND)
    include(${CMAKE_CURRENT_LIST_DIR}/sherwood-cuda-targets.cmake)
    set(sherwood_cuda_FOUND TRUE)
  endif()
endif()

foreach(component IN LISTS sherwood_FIND_COMPONENTS)
  if(sherwood_FIND_REQUIRED_${component} AND NOT sherwood_${component}_FOUND)
    set(sherwood_FOUND FALSE)
    set(sherwood_NOT_FOUND_MESSAGE
        "No component '${component}'. For cuda, Sherwood must have been built "
        "with nvcc, and the CUDA toolkit must be here too.")
  endif()
endforeach()
