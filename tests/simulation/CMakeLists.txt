# It replaces the C library's threads, which the sanitizers need for themselves.
if(SHERWOOD_SANITIZE)
  return()
endif()

add_executable(simulation
  channel.cc fake_etcd.cc faults.cc followers.cc host.cc libc.cc main.cc network.cc
  scheduler.cc trainers.cc world.cc ../support/memory_file_system.cc)
sherwood_compile_apart(libc.cc)
target_link_libraries(simulation PRIVATE sherwood_client sherwood_serving ${CMAKE_DL_LIBS})
target_compile_options(simulation PRIVATE -O1)

# Four tests, so that they share the cores.
foreach(first RANGE 1 40 10)
  math(EXPR last "${first} + 9")
  add_test(NAME Simulation.Seeds${first}To${last} COMMAND simulation ${first} ${last})
endforeach()
add_test(NAME Simulation.ASeedReplays
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/replays $<TARGET_FILE:simulation>)
