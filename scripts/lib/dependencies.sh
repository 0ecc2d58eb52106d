# shellcheck shell=bash
# The Debian and Ubuntu packages that Sherwood needs, and how to get them.

# shellcheck disable=SC2034  # The scripts that source this file use them.
build_packages=(
  g++ cmake ninja-build ccache pkg-config
  libgrpc++-dev protobuf-compiler-grpc protobuf-compiler libprotobuf-dev libabsl-dev
  robin-map-dev libhwy-dev libcli11-dev libspdlog-dev libxxhash-dev nlohmann-json3-dev
  zlib1g-dev libzstd-dev libssl-dev libevent-dev prometheus-cpp-dev libcurl4-openssl-dev libpugixml-dev
)
# shellcheck disable=SC2034
test_packages=(libgtest-dev libgmock-dev libhiredis-dev redis-server etcd-server etcd-client curl openssl dpkg-dev file)

# Usage: missing_packages NAME...
missing_packages() {
  local package
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || echo "$package"
  done
}

# Usage: need_packages NAME...
# Installs those that are missing. Without apt it can only list them all, and
# then leaves it to CMake to say if one is missing.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu. Install your system's versions of these first:" >&2
    printf '  %s\n' "$@" >&2
    return
  fi
  local missing as_root=()
  mapfile -t missing < <(missing_packages "$@")
  [[ ${#missing[@]} -gt 0 ]] || return 0
  echo "Installing with apt-get: ${missing[*]}" >&2
  [[ $EUID -eq 0 ]] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Usage: need_s3_tools DIR
# Puts SeaweedFS and rclone on the PATH, from conda-forge. It returns 1 if there is no micromamba.
need_s3_tools() {
  PATH=$PATH:$1/bin
  hash weed rclone 2>/dev/null && return
  if ! command -v micromamba >/dev/null; then
    echo "There is no micromamba, with which to install SeaweedFS and rclone." >&2
    return 1
  fi
  echo "Installing SeaweedFS and rclone from conda-forge, into $1" >&2
  micromamba create --yes --quiet --prefix "$1" --channel conda-forge seaweedfs=4.18 rclone >&2 || exit
}
