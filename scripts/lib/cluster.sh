# shellcheck shell=bash
# A scratch folder and a local cluster that last until the script exits.

# These are for another cluster.
unset SHERWOOD_TLS_CA SHERWOOD_TLS_SERVER_NAME SHERWOOD_CLIENT_CERT SHERWOOD_CLIENT_KEY SHERWOOD_TOKEN_FILE

scratch=$(mktemp -d)
cluster_pid=
servers=

clean_up() {
  if [[ -n $cluster_pid ]]; then
    kill "$cluster_pid" 2>/dev/null || true
    wait "$cluster_pid" || true
  fi
  rm -rf "$scratch"
}
trap clean_up EXIT

# Usage: start_cluster BIN_DIR. Starts two shards, and sets $servers.
start_cluster() {
  local line
  mkfifo "$scratch/up"
  SHERWOOD_LOG_LEVEL=warning "$1/sherwood" up --shards 2 --port 0 >"$scratch/up" 2>"$scratch/up.log" &
  cluster_pid=$!
  if ! read -r line <"$scratch/up"; then
    cat "$scratch/up.log" >&2
    exit 1
  fi
  servers=${line#*=}
}

# Usage: train BIN_DIR PROGRAM [CLICK_LOG] [FLAG...]
train() {
  local bin=$1 program=$2 log=$scratch/synthetic.tsv
  shift 2
  if [[ $# -gt 0 && $1 != -* ]]; then
    log=$1
    shift
  else
    echo "No click log was given, so this one is synthetic."
    "$bin/make_click_log" >"$log"
  fi
  start_cluster "$bin"
  echo "Two servers are up, on $servers."
  "$bin/$program" "$servers" "$log" "$@"
}
