# All come from the system's packages, which scripts/lib/dependencies.sh lists,
# or from the conda environment of environment.yml.

# That environment names itself in CMAKE_PREFIX_PATH. Any other that is on the
# PATH has a protobuf and an Abseil that the system's gRPC was not built on.
set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)

set(missing)
macro(sherwood_find name)
  find_package(${name} ${ARGN} QUIET)
  if(NOT ${name}_FOUND)
    string(REGEX MATCH "^[0-9.]+" least "${ARGN}")
    string(STRIP "${name} ${least}" wanted)
    list(APPEND missing ${wanted})
  endif()
endmacro()
macro(sherwood_find_module prefix)
  if(PkgConfig_FOUND)
    pkg_check_modules(${prefix} QUIET IMPORTED_TARGET ${ARGN})
    if(NOT ${prefix}_FOUND)
      list(APPEND missing ${ARGN})
    endif()
  endif()
endmacro()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  list(APPEND missing "GCC 12")
endif()
find_package(Threads REQUIRED)
sherwood_find(PkgConfig)
# It finds protobuf in the way that it was built to, which differs by version.
sherwood_find(gRPC 1.51 CONFIG)
if(NOT TARGET protobuf::protoc)
  list(APPEND missing Protobuf)
endif()
sherwood_find(absl CONFIG)
sherwood_find(tsl-robin-map 1.2 CONFIG)
sherwood_find(CLI11 CONFIG)
sherwood_find(spdlog CONFIG)
sherwood_find(nlohmann_json CONFIG)
sherwood_find(ZLIB)
sherwood_find(OpenSSL 3)
sherwood_find(CURL 7.87)
sherwood_find(pugixml CONFIG)
sherwood_find_module(HIGHWAY libhwy>=1.0)
sherwood_find_module(XXHASH libxxhash)
sherwood_find_module(ZSTD libzstd)
sherwood_find_module(PROMETHEUS prometheus-cpp-core)
sherwood_find_module(LIBEVENT libevent_openssl libevent_pthreads)

if(missing)
  list(JOIN missing ", " missing)
  message(FATAL_ERROR
    "These are missing, or older than the version given: ${missing}.\n"
    "On Debian 12, Ubuntu 24.04 and later, scripts/demo installs them. "
    "Anywhere else, get them from conda-forge and build in a new folder:\n"
    "  conda env create --file environment.yml\n"
    "  conda activate sherwood\n"
    "docs/install.md says more.")
endif()
