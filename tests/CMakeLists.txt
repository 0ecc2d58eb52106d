file(GLOB unit_tests CONFIGURE_DEPENDS
     base/*.cc batch/*.cc cli/*.cc client/*.cc core/*.cc frozen/*.cc os/*.cc server/*.cc
     storage/*.cc)
file(GLOB cluster_tests CONFIGURE_DEPENDS cluster/*.cc examples/*.cc)

# These need no gRPC, so ThreadSanitizer can run them.
sherwood_test(unit_test
  SOURCES ${unit_tests} support/memory_file_system.cc
          ../client/calls/pieces.cc ../client/calls/worker_pool.cc
  LIBRARIES sherwood_cli sherwood_formats sherwood_frozen_writer sherwood_shard spdlog::spdlog
            ZLIB::ZLIB)

sherwood_test(cluster_test
  SOURCES ${cluster_tests} support/proxy.cc ../server/follower/source_map.cc
  LIBRARIES sherwood_cli sherwood_client sherwood_transport sherwood_s3 sherwood_storage click_log ZLIB::ZLIB
            nlohmann_json::nlohmann_json)
add_dependencies(cluster_test sherwood)
target_compile_definitions(cluster_test
  PRIVATE SHERWOOD_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

if(NOT SHERWOOD_SANITIZE)
  set(bin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  add_test(NAME Demo.LearnsTheSyntheticLog
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/examples/demo_test ${bin} 0.7)
  add_test(NAME Demo.SynchronousRunsRepeatAnd16BitRowsLearnAsWell
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/examples/halves_test ${bin})
  add_test(NAME Package.WorksFromOutside
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/run ${PROJECT_BINARY_DIR})
  add_test(NAME Package.DebsWorkFromOutside
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/run ${PROJECT_BINARY_DIR} deb)
  set_tests_properties(Package.DebsWorkFromOutside PROPERTIES SKIP_RETURN_CODE 77)
  if(SHERWOOD_BENCHMARKS)
    # It checks the rows that it pulls. Its figures mean nothing at this size.
    add_test(NAME Benchmark.Runs COMMAND sherwood-bench --rows 20000 --rounds 1)
    add_test(NAME Benchmark.StepsWithAdamOnOneUniformTable
             COMMAND sherwood-bench step --uniform --rows 20000 --optimizer adam --dim 64
                     --batch 1000 --steps 50)
    add_test(NAME Benchmark.Soaks COMMAND sherwood-bench soak --minutes 0.05)
  endif()
endif()

add_subdirectory(fuzz)
add_subdirectory(s3)
add_subdirectory(simulation)
