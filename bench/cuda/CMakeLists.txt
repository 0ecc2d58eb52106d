add_executable(kernel_bench kernel_bench.cu)
target_link_libraries(kernel_bench PRIVATE sherwood_kernels)

if(NOT SHERWOOD_KERNELS_ONLY)
  add_executable(path_bench path_bench.cc)
  target_link_libraries(path_bench PRIVATE sherwood_cli sherwood_cuda)
  add_dependencies(path_bench sherwood-server)
endif()
