# shellcheck shell=bash
# The Debian and Ubuntu packages that Sherwood needs, and how to get them. environment.yml has the
# same from conda-forge.

# shellcheck disable=SC2034  # The scripts that source this file use them.
build_packages=(
  g++ cmake ninja-build ccache pkg-config
  libgrpc++-dev protobuf-compiler-grpc protobuf-compiler libprotobuf-dev libabsl-dev
  robin-map-dev libhwy-dev libcli11-dev libspdlog-dev libxxhash-dev nlohmann-json3-dev
  zlib1g-dev libzstd-dev libssl-dev libevent-dev prometheus-cpp-dev libcurl4-openssl-dev libpugixml-dev
)
# shellcheck disable=SC2034
test_packages=(libgtest-dev libgmock-dev libhiredis-dev redis-server etcd-server etcd-client curl openssl dpkg-dev file)
lint_packages=(clang-format-19 clang-tidy-19 libclang-rt-19-dev shellcheck python3-venv)
declare -gA least_versions=(
  [g++]=4:12 [cmake]=3.22 [libgrpc++-dev]=1.51 [libhwy-dev]=1.0 [robin-map-dev]=1.2
  [libssl-dev]=3 [libcurl4-openssl-dev]=7.87
)

# Whether the active conda environment was made from environment.yml. Few others have both of these.
in_conda_environment() {
  [[ -n ${CONDA_PREFIX:-} && -d $CONDA_PREFIX/include/grpcpp && -d $CONDA_PREFIX/include/tsl ]]
}

# Usage: offer_conda COMMAND
offer_conda() {
  cat >&2 <<END
conda-forge has all that Sherwood needs, and it takes no root. In Sherwood's checkout, run:

  conda env create --file environment.yml
  conda activate sherwood
  $1

Or, with micromamba:

  micromamba create --yes --file environment.yml
  micromamba run --name sherwood $1
END
}

# Usage: missing_packages NAME...
missing_packages() {
  local package
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || echo "$package"
  done
}

# Usage: unusable_packages NAME...
# Prints a line for each that apt does not have, or has in too old a version.
unusable_packages() {
  local package version least
  for package in "$@"; do
    least=${least_versions[$package]:-}
    if [[ -z $(missing_packages "$package") ]]; then
      version=$(dpkg-query -W -f '${Version}\n' "$package" | head -n 1)
    else
      version=$(LC_ALL=C apt-cache policy "$package" | awk '$1 == "Candidate:" && !seen++ { print $2 }')
      # It may be a name that another package provides.
      if [[ $version == "(none)" ]] && apt-get install --simulate "$package" >/dev/null 2>&1; then continue; fi
    fi
    if [[ ${version:-(none)} == "(none)" ]]; then
      echo "  $package is not available"
    elif [[ -n $least ]] && dpkg --compare-versions "$version" lt "$least"; then
      echo "  $package is version ${version#*:}, and must be ${least#*:} or later"
    fi
  done
}

as_root() {
  if [[ $EUID -eq 0 ]]; then "$@"; else sudo "$@"; fi
}

# Usage: need_packages NAME...
# Installs those that are missing. If it cannot have them all, it says why, installs none and returns 1.
# Without apt it can only list them, and then leaves it to whatever uses one to fail.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu. Install your system's versions of these first:" >&2
    printf '  %s\n' "$@" >&2
    return
  fi
  local missing unusable
  mapfile -t missing < <(missing_packages "$@")
  if [[ ${#missing[@]} -gt 0 ]] && ! as_root apt-get update -qq >&2; then
    echo "apt-get update failed, so these cannot be installed: ${missing[*]}" >&2
    return 1
  fi
  unusable=$(unusable_packages "$@")
  if [[ -n $unusable ]]; then
    printf "This system's packages will not do, so none were installed:\n%s\n" "$unusable" >&2
    return 1
  fi
  [[ ${#missing[@]} -gt 0 ]] || return 0
  echo "Installing with apt-get: ${missing[*]}" >&2
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Usage: need_toolchain NAME...
# As need_packages, for packages that environment.yml can stand in for. It uses that environment if it
# is active. Otherwise, if the system's packages will not do, it offers that one and exits.
need_toolchain() {
  if in_conda_environment; then
    echo "Using the conda environment $CONDA_PREFIX" >&2
    return
  elif command -v apt-get >/dev/null; then
    need_packages "$@" && return
  elif pkg-config --atleast-version="${least_versions[libgrpc++-dev]}" grpc++ 2>/dev/null; then
    return 0 # CMake names whatever else is missing.
  else
    echo "This system has neither apt nor gRPC ${least_versions[libgrpc++-dev]} or later." >&2
  fi
  offer_conda "scripts/${0##*/}"
  exit 1
}

# Usage: forget_other_toolchain BUILD_DIR
# CMake remembers the compiler and the libraries that it found, even once another environment is active.
forget_other_toolchain() {
  local toolchain=
  if in_conda_environment; then toolchain=$CONDA_PREFIX; fi
  if [[ $(cat "$1/toolchain" 2>/dev/null) != "$toolchain" ]]; then
    rm -rf "$1"/{CMakeCache.txt,CMakeFiles,build.ninja}
    mkdir -p "$1"
    echo "$toolchain" >"$1/toolchain"
  fi
}

# Usage: explain_failed_build [NAME...]
# For pip, which installs no system package. The names are of packages besides those that build Sherwood.
explain_failed_build() {
  local missing
  mapfile -t missing < <(missing_packages "${build_packages[@]}" "$@")
  if in_conda_environment || [[ ${#missing[@]} -eq 0 ]]; then return; fi
  cat >&2 <<END

Sherwood is built from source, and needs a compiler and libraries that pip cannot install.
On Debian 12, Ubuntu 24.04 and later, run this and then try again:

  sudo apt-get update
  sudo apt-get install --no-install-recommends ${missing[*]}

END
  echo -n "On any other Linux, " >&2
  offer_conda "pip install ."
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
