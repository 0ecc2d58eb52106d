file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(s3_test ${sources} ../support/proxy.cc)
target_link_libraries(s3_test PRIVATE
  sherwood_s3 sherwood_cli sherwood_client GTest::gmock_main pugixml::pugixml ZLIB::ZLIB)
target_compile_options(s3_test PRIVATE -O0 -Wno-sign-compare)
add_dependencies(s3_test sherwood)
add_dependencies(sherwood_tests s3_test)

# They are one test to CTest, so that they share one SeaweedFS.
add_test(NAME S3.WorksWithSeaweedFS
         COMMAND python3 ${PROJECT_SOURCE_DIR}/scripts/lib/seaweedfs.py $<TARGET_FILE:s3_test>)
set_tests_properties(S3.WorksWithSeaweedFS PROPERTIES
  SKIP_RETURN_CODE 77 TIMEOUT 600
  ENVIRONMENT_MODIFICATION PATH=path_list_append:${PROJECT_SOURCE_DIR}/build/s3-tools/bin)
