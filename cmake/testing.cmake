find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# Builds the tests, and no more than they need.
add_custom_target(sherwood_tests)

function(sherwood_test name)
  cmake_parse_arguments(test "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${test_SOURCES})
  target_link_libraries(${name} PRIVATE ${test_LIBRARIES} GTest::gmock_main)
  add_dependencies(sherwood_tests ${name})
  # Tests take longer to optimize than to run.
  target_compile_options(${name} PRIVATE -O0 -Wno-sign-compare)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT 300)
endfunction()
