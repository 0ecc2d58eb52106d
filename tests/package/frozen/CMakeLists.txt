# A user's project that only reads frozen tables.
cmake_minimum_required(VERSION 3.22)
project(scorer CXX)

find_package(sherwood REQUIRED COMPONENTS frozen)
add_executable(scorer scorer.cc)
target_link_libraries(scorer PRIVATE sherwood::frozen)
