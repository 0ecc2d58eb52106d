# A user's project, built against an installed Sherwood.
cmake_minimum_required(VERSION 3.22)
project(trainer CXX)

find_package(sherwood REQUIRED OPTIONAL_COMPONENTS cuda)
add_executable(trainer trainer.cc)
target_link_libraries(trainer PRIVATE sherwood::client)

if(sherwood_cuda_FOUND)
  add_executable(gpu_trainer trainer.cc)
  target_compile_definitions(gpu_trainer PRIVATE WITH_CUDA)
  target_link_libraries(gpu_trainer PRIVATE sherwood::cuda)
endif()
