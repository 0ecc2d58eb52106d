if(NOT SHERWOOD_FUZZ)
  # Never built: it tells the linter how to read the fuzzers, all as one file.
  file(GLOB fuzzers *_fuzzer.cc)
  add_library(fuzzers_for_lint OBJECT EXCLUDE_FROM_ALL ${fuzzers})
  target_link_libraries(fuzzers_for_lint PRIVATE click_log sherwood_formats sherwood_frozen
                                                 sherwood_serving)
  set_target_properties(fuzzers_for_lint PROPERTIES UNITY_BUILD_UNIQUE_ID FUZZER)
  target_compile_definitions(fuzzers_for_lint PRIVATE LLVMFuzzerTestOneInput=FUZZER SHERWOOD_FIXTURE="")
  return()
endif()
if(NOT SHERWOOD_SANITIZE MATCHES "fuzzer-no-link")
  message(FATAL_ERROR "SHERWOOD_FUZZ needs Clang, and fuzzer-no-link in "
                      "SHERWOOD_SANITIZE; scripts/fuzz sets both")
endif()

add_custom_target(sherwood_fuzzers)

# For scripts/fuzz: a line for each target, with its name and its seeds.
set(fuzzer_list ${PROJECT_BINARY_DIR}/fuzzers.txt)
file(WRITE ${fuzzer_list} "")

# sherwood_fuzzer(NAME LIBRARIES library... [SEEDS folder...])
# Builds NAME_fuzzer.cc. Its first inputs are in seeds/NAME by default.
function(sherwood_fuzzer name)
  cmake_parse_arguments(fuzzer "" "" "SEEDS;LIBRARIES" ${ARGN})
  if(NOT fuzzer_SEEDS)
    set(fuzzer_SEEDS seeds/${name})
  endif()
  list(TRANSFORM fuzzer_SEEDS PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ REGEX "^seeds/")
  list(JOIN fuzzer_SEEDS "\t" seeds)
  file(APPEND ${fuzzer_list} "${name}\t${seeds}\n")
  add_executable(${name}_fuzzer ${name}_fuzzer.cc)
  target_link_libraries(${name}_fuzzer PRIVATE ${fuzzer_LIBRARIES})
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  add_dependencies(sherwood_fuzzers ${name}_fuzzer)
endfunction()

sherwood_fuzzer(click_log LIBRARIES click_log)
sherwood_fuzzer(frozen LIBRARIES sherwood_frozen SEEDS ${PROJECT_SOURCE_DIR}/tests/fixtures/frozen)
sherwood_fuzzer(npy LIBRARIES sherwood_formats)
sherwood_fuzzer(paddle_block LIBRARIES sherwood_formats)
sherwood_fuzzer(paddle_part LIBRARIES sherwood_formats)
sherwood_fuzzer(text LIBRARIES sherwood_formats)
sherwood_fuzzer(wire LIBRARIES sherwood_proto)

set(fixture ${PROJECT_SOURCE_DIR}/tests/fixtures/v1)
add_library(stored_files STATIC ../support/memory_file_system.cc)
target_link_libraries(stored_files PUBLIC sherwood_shard spdlog::spdlog)
target_compile_definitions(stored_files INTERFACE SHERWOOD_FIXTURE="${fixture}")
sherwood_fuzzer(checkpoint LIBRARIES stored_files SEEDS ${fixture}/checkpoints)
sherwood_fuzzer(cold_files LIBRARIES stored_files)
sherwood_fuzzer(data_directory LIBRARIES stored_files SEEDS ${fixture}/shard-0 seeds/cold_files)
sherwood_fuzzer(handlers LIBRARIES stored_files sherwood_serving)
sherwood_fuzzer(peers LIBRARIES stored_files sherwood_serving)
