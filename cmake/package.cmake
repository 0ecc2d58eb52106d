# The installed package, for find_package(sherwood).

include(CMakePackageConfigHelpers)
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/sherwood)

# Names a library sherwood::NAME, and installs it with its include/ folder.
# Those that need gRPC or CUDA are exported apart, so that the rest need neither.
function(sherwood_install target name)
  set(export sherwood-client-targets)
  if(name MATCHES "^(base|os|core|frozen)$")
    set(export sherwood-frozen-targets)
  elseif(CMAKE_CURRENT_SOURCE_DIR MATCHES "/cuda$")
    set(export sherwood-cuda-targets)
  endif()
  add_library(sherwood::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(${target} INTERFACE cxx_std_20)
  install(TARGETS ${target} EXPORT ${export}
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/include)
    install(DIRECTORY include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  endif()
endfunction()

foreach(component frozen client)
  install(EXPORT sherwood-${component}-targets NAMESPACE sherwood::
          DESTINATION ${package_directory})
endforeach()
if(SHERWOOD_HAS_CUDA)
  install(EXPORT sherwood-cuda-targets NAMESPACE sherwood::
          DESTINATION ${package_directory})
endif()
write_basic_package_version_file(sherwood-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(FILES cmake/sherwood-config.cmake
              ${PROJECT_BINARY_DIR}/sherwood-config-version.cmake
        DESTINATION ${package_directory})
