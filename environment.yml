# All that builds and tests Sherwood, for a system whose own packages are missing or too old.
# docs/install.md has the commands. On Arm, write linux-aarch64 for linux-64.
name: sherwood
channels:
  - conda-forge
  - nodefaults
dependencies:
  # GCC 15 is the newest that CUDA 13 accepts. What is built here runs on this glibc and later ones.
  - gxx_linux-64=15
  - sysroot_linux-64=2.28
  - binutils
  - ccache
  - cmake
  - ninja
  - pkg-config
  - python>=3.12
  - pip
  # The libraries.
  - libgrpc>=1.51
  - libprotobuf
  - libabseil
  - cli11
  - libcurl>=7.87
  - libevent
  - libhwy
  - nlohmann_json
  - openssl>=3
  - prometheus-cpp
  - pugixml
  - spdlog
  - tsl_robin_map
  - xxhash
  - zlib
  - zstd
  # For the tests and the benchmarks.
  - curl
  - etcd
  - gmock
  - gtest
  - libhiredis
  - redis-server
