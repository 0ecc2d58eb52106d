add_library(click_log STATIC click_log.cc)
target_link_libraries(click_log PUBLIC sherwood::core PRIVATE ZLIB::ZLIB)

add_executable(make_click_log make_click_log.cc)
target_link_libraries(make_click_log PRIVATE click_log absl::str_format)

add_executable(train_fm train_fm.cc)
target_link_libraries(train_fm PRIVATE click_log sherwood::client)

if(SHERWOOD_HAS_CUDA)
  add_executable(gpu_worker gpu_worker.cu)
  target_link_libraries(gpu_worker PRIVATE click_log sherwood::cuda)
endif()
