add_library(sherwood_os STATIC machine.cc)
target_link_libraries(sherwood_os PUBLIC sherwood_base)
sherwood_install(sherwood_os os)
