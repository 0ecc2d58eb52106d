# Everything below the client: it needs nothing but the CUDA toolkit.
add_library(sherwood_kernels STATIC
  cuda_backend.cu expander.cc key_index.cc launch.cu layout.cc reducer.cc)
target_include_directories(sherwood_kernels PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/client/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/core/include>)
target_link_libraries(sherwood_kernels PUBLIC CUDA::cudart_static)

if(NOT SHERWOOD_KERNELS_ONLY)
  add_library(sherwood_cuda STATIC lookup.cc)
  target_link_libraries(sherwood_cuda
    PUBLIC sherwood_client sherwood_kernels PRIVATE sherwood_transport)
  sherwood_install(sherwood_kernels kernels)
  sherwood_install(sherwood_cuda cuda)
endif()
