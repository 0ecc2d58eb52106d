execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
# From Python 3.12 on, the wheel uses the stable ABI, and serves every later version.
set(runtime nanobind-static)
set(extension_tag ${Python_SOABI})
if(SKBUILD_SABI_COMPONENT)
  set(runtime nanobind-static-abi3)
  set(extension_tag abi3)
endif()
set(SHERWOOD_EXTENSION_SUFFIX .${extension_tag}.so CACHE INTERNAL "")
nanobind_build_library(${runtime} AS_SYSINCLUDE)
if(SKBUILD_SABI_COMPONENT)
  target_compile_definitions(${runtime} PUBLIC Py_LIMITED_API=0x030C0000)
endif()
# It carries a newer robin-map than the system's, and needs that one.
target_include_directories(${runtime} PRIVATE ${NB_DIR}/ext/robin_map/include)
set_target_properties(${runtime} PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)

# A step's inner loops, which the bindings' -Os would slow.
add_library(sherwood_host_lookup STATIC native/host_lookup.cc)
target_include_directories(sherwood_host_lookup
  PUBLIC ${PROJECT_SOURCE_DIR}/client/cuda/include)
target_link_libraries(sherwood_host_lookup PUBLIC sherwood_client sherwood_transport)

add_library(sherwood_bindings OBJECT
  native/admin.cc native/edge.cc native/lookup.cc native/module.cc
  native/rows.cc native/settings.cc native/frozen.cc)
target_link_libraries(sherwood_bindings PUBLIC ${runtime} sherwood_frozen sherwood_host_lookup
                                               $<TARGET_NAME_IF_EXISTS:absl::log_globals>)
target_compile_options(sherwood_bindings PRIVATE -Os -fvisibility=hidden)
if(SHERWOOD_HAS_CUDA)
  target_sources(sherwood_bindings PRIVATE native/kernel_lookup.cc)
  target_compile_definitions(sherwood_bindings PRIVATE SHERWOOD_HAS_CUDA)
  target_link_libraries(sherwood_bindings PUBLIC sherwood_cuda)
endif()

# Links a _native into the current build folder. The arguments come first.
function(sherwood_extension target)
  add_library(${target} MODULE $<TARGET_OBJECTS:sherwood_bindings>)
  target_link_libraries(${target} PRIVATE ${ARGN} sherwood_bindings)
  target_link_options(${target} PRIVATE
    LINKER:--as-needed LINKER:--gc-sections
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/client/python/native/exports.map)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME _native PREFIX "" SUFFIX ${SHERWOOD_EXTENSION_SUFFIX})
endfunction()

sherwood_extension(sherwood_python)

# What the wheel has beside the Python files.
add_dependencies(sherwood_python sherwood)
install(TARGETS sherwood_python DESTINATION sherwood COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS sherwood sherwood-server
        DESTINATION sherwood/bin COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/proto/sherwood
        DESTINATION sherwood/proto COMPONENT python EXCLUDE_FROM_ALL)
