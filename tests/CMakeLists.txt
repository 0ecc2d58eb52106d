# These need no gRPC, so ThreadSanitizer can run them.
sherwood_test(unit_test
  SOURCES batch/key_plan_test.cc
          core/routing_test.cc core/settings_test.cc storage/optimizer_test.cc
          storage/row_map_test.cc storage/slot_test.cc server/shard_test.cc
          server/capture_test.cc server/save_test.cc server/restore_test.cc
          server/durability_test.cc server/disk_test.cc server/many_tables_test.cc
          server/transfers_test.cc server/replication_test.cc
          core/machine_test.cc core/half_test.cc server/groups_test.cc
          server/memory_test.cc server/planner_test.cc server/retention_test.cc
          client/calls_test.cc cli/npy_test.cc cli/paddle_test.cc
          cli/progress_bar_test.cc cli/row_writer_test.cc cli/status_view_test.cc
          cli/text_test.cc support/memory_file_system.cc
          ../client/calls/pieces.cc ../client/calls/worker_pool.cc
  LIBRARIES sherwood_cli sherwood_formats sherwood_shard spdlog::spdlog ZLIB::ZLIB)

sherwood_test(cluster_test
  SOURCES cluster/checkpoints_test.cc cluster/checkpoint_hazards_test.cc
          cluster/fixtures_test.cc
          cluster/recovery_test.cc cluster/command_line_test.cc cluster/failure_test.cc
          cluster/import_export_test.cc cluster/protocol_test.cc
          cluster/rows_test.cc cluster/tables_test.cc
          cluster/metrics_test.cc cluster/names_test.cc cluster/tls_test.cc
          cluster/tokens_test.cc cluster/groups_test.cc cluster/halves_test.cc
          cluster/retention_test.cc cluster/elastic_test.cc cluster/elastic_faults_test.cc
          cluster/elastic_troubles_test.cc cluster/salvage_test.cc
          cluster/shared_memory_test.cc
          cluster/stress_test.cc cluster/unix_socket_test.cc cluster/defaults_test.cc
          examples/click_log_test.cc support/proxy.cc
  LIBRARIES sherwood_cli sherwood_client sherwood_proto sherwood_storage click_log ZLIB::ZLIB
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
add_subdirectory(simulation)
