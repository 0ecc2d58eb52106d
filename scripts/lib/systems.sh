# shellcheck shell=bash
# Other systems in folders under $work, for scripts/port-check. It sets $root and $work.
# shellcheck disable=SC2154

# Usage: copy_checkout DIR
# Makes DIR a repository that has the working tree as its last commit. It keeps DIR's builds, and
# touches only the files that have changed.
copy_checkout() {
  mkdir -p "$1"
  rsync --recursive --links --perms --checksum --delete --exclude=/.git --exclude='/build*' \
    --filter=':- .gitignore' "$root/" "$1"
  [[ -d $1/.git ]] || git -C "$1" init --quiet --initial-branch=main
  git -C "$1" add --all
  git -C "$1" -c user.name=port-check -c user.email= commit --quiet --allow-empty --message "The working tree"
}

# The Debian mirror that this machine's apt uses.
debian_mirror() {
  # shellcheck disable=SC2016  # apt expands it.
  apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | awk 'NR == 1'
}

# Usage: need_debian SUITE DIR
# Makes DIR a minimal Debian, unless it is there.
need_debian() {
  [[ ! -d $2 ]] || return 0
  local base=$work/bases/$1 mirror
  if [[ ! -d $base ]]; then
    mirror=${DEBIAN_MIRROR:-$(debian_mirror)}
    [[ -n $mirror ]] || fail "apt has no Debian mirror: run apt-get update, or set DEBIAN_MIRROR"
    rm -rf "$base.partial"
    mkdir -p "$base.partial"
    unshare --mount debootstrap --variant=minbase "$1" "$base.partial" "$mirror" >"$base.log" ||
      fail "debootstrap could not get $1: see $base.log"
    # Packages start no services there, and need not survive a power cut.
    install /dev/stdin "$base.partial/usr/sbin/policy-rc.d" <<<$'#!/bin/sh\nexit 101'
    echo force-unsafe-io >"$base.partial/etc/dpkg/dpkg.cfg.d/unsafe-io"
    mv "$base.partial" "$base"
  fi
  rm -rf "$2.partial"
  mkdir -p "${2%/*}"
  cp --archive "$base" "$2.partial"
  mv "$2.partial" "$2"
}

# Usage: inside DIR COMMAND...
# Runs the command with DIR as the root. Its mounts and processes are in namespaces of their own, so
# the kernel removes them however it ends.
inside() {
  local variables=(HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8) name
  mkdir -p "$1"/{dev,etc,proc,root,source,sys,tmp}
  # It reaches the packages as this machine does.
  cp /etc/{hosts,resolv.conf} "$1/etc"
  cp "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" "$1/etc/outer-authorities.pem"
  variables+=({PIP_CERT,MAMBA_SSL_VERIFY}"=/etc/outer-authorities.pem")
  for name in PIP_{INDEX_URL,ROOT_USER_ACTION} {http,https,no}_proxy; do
    if [[ -n ${!name:-} ]]; then variables+=("$name=${!name}"); fi
  done
  # The shell stays as process 1, to reap orphans. The root is a mount, or /proc would not list it.
  # shellcheck disable=SC2016
  unshare --mount --pid --fork --kill-child env --ignore-environment "${variables[@]}" bash -ec '
    mount --bind "$0" "$0"
    mount --types proc proc "$0/proc"
    mount --rbind /dev "$0/dev"
    mount --rbind /sys "$0/sys"
    unshare --root="$0" --wd=/source "$@" || exit' "$@"
}

# Usage: need_conda DIR ARGUMENT...
# Makes a conda environment, unless it is there.
need_conda() {
  [[ -d $1/conda-meta ]] || micromamba create --yes --quiet --channel conda-forge --prefix "$@"
}
