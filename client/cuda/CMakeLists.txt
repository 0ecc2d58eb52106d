# Everything below the client: it needs nothing but the CUDA toolkit.
add_library(sherwood_kernels STATIC
  cuda_backend.cu expander.cc key_index.cc layout.cc reducer.cc)
target_include_directories(sherwood_kernels PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/client/include>)
target_link_libraries(sherwood_kernels PUBLIC CUDA::cudart_static)
set_target_properties(sherwood_kernels PROPERTIES EXPORT_NAME kernels)
