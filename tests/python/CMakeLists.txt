set(wheels ${PROJECT_BINARY_DIR}/wheels)
set(environment SHERWOOD_TEST_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY} SHERWOOD_TEST_WHEELS=${wheels})

# The extension once more, with the kernels running on the host.
if(SHERWOOD_HAS_CUDA)
  add_library(host_as_gpu OBJECT host_as_gpu.cc)
  target_link_libraries(host_as_gpu PUBLIC host_backend)
  sherwood_extension(sherwood_python_on_host host_as_gpu)
  list(APPEND environment SHERWOOD_TEST_HOST_KERNELS=$<TARGET_FILE:sherwood_python_on_host>)
endif()

add_test(NAME Python.Installs
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install ${Python_EXECUTABLE} ${wheels}
                 --config-settings=cmake.define.SHERWOOD_CUDA=${SHERWOOD_CUDA})
# With this build's compiler, by the same name, its objects come from the cache.
set_tests_properties(Python.Installs PROPERTIES
  FIXTURES_SETUP wheel TIMEOUT 1800 ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})

function(sherwood_pytest name)
  add_test(NAME Python.${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
           COMMAND ${Python_EXECUTABLE} -m pytest --quiet -p no:cacheprovider ${ARGN})
  set_tests_properties(Python.${name} PROPERTIES
    FIXTURES_REQUIRED wheel TIMEOUT 900 ENVIRONMENT "${environment}")
endfunction()

sherwood_pytest(Client client)
sherwood_pytest(Package package)
sherwood_pytest(Modules modules)
sherwood_pytest(Jobs jobs)
sherwood_pytest(Docs ../docs)
# For its C++ examples.
get_target_property(abseil_headers absl::statusor INTERFACE_INCLUDE_DIRECTORIES)
set_property(TEST Python.Docs APPEND PROPERTY ENVIRONMENT
             CXX=${CMAKE_CXX_COMPILER} CPATH=${abseil_headers})
if(SHERWOOD_HAS_CUDA)
  sherwood_pytest(ModulesThroughKernelsOnHost modules --kernels-on-host)
endif()
