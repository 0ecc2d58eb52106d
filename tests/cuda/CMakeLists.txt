add_library(host_backend STATIC host_backend.cc)
target_link_libraries(host_backend PUBLIC sherwood_kernels)
sherwood_optimize_when_sanitized(host_backend)

add_executable(kernel_test kernel_test.cc reference.cc)
target_link_libraries(kernel_test PRIVATE host_backend)
sherwood_optimize_when_sanitized(kernel_test)
add_test(NAME Kernels.OnHost COMMAND kernel_test host)
add_test(NAME Kernels.OnGpu COMMAND kernel_test gpu)
set_tests_properties(Kernels.OnGpu PROPERTIES SKIP_RETURN_CODE 77)

if(NOT SHERWOOD_SANITIZE)
  add_test(NAME Kernels.MachineCode
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_machine_code
                   ${CMAKE_CUDA_COMPILER} ${CMAKE_CUDA_ARCHITECTURES})
endif()

if(NOT SHERWOOD_KERNELS_ONLY)
  sherwood_test(lookup_test SOURCES lookup_test.cc
                LIBRARIES host_backend sherwood_cli sherwood_cuda)
  add_dependencies(lookup_test sherwood-server kernel_test)
endif()
