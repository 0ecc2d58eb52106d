# shellcheck shell=bash
# The environment that builds and tests the Python package.

wheel_tools=(scikit-build-core==1.2.1 nanobind==3.1.0 patchelf==0.19.3.0 wheel==0.48.0)
pytest=pytest==9.2.0
python_tools=("${wheel_tools[@]}" "$pytest" grpcio-tools==1.86.0 numpy matplotlib pandas xxhash
  pyarrow safetensors)

# Usage: need_python_environment DIR
# It uses the PyTorch that python3 has, if torchrun works with it, which it does not with Debian 13's.
# Failing that it gets conda-forge's small CPU build or, without micromamba, PyPI's.
need_python_environment() {
  local env=$1 torch=() site
  [[ $(cat "$env/tools" 2>/dev/null) != "${python_tools[*]}" ]] || return 0
  rm -rf "$env"
  site=$(python3 -c 'import pathlib, torch
torch.distributed.TCPStore("127.0.0.1", 0, is_master=True)
print(pathlib.Path(torch.__file__).parents[1])' 2>/dev/null) || true
  if [[ -z $site ]] && command -v micromamba >/dev/null; then
    echo "Installing PyTorch from conda-forge, into $env" >&2
    micromamba create --yes --quiet --prefix "$env" --channel conda-forge python=3.11 pip pytorch-cpu
  else
    in_conda_environment || need_packages python3-venv python3-dev
    python3 -m venv "$env"
    if [[ -n $site ]]; then
      echo "$site" >"$("$env/bin/python" -c 'import site; print(site.getsitepackages()[0])')/torch.pth"
    else
      echo "Installing PyTorch, which takes several GB, into $env" >&2
      torch=(torch)
    fi
  fi
  PIP_ROOT_USER_ACTION=ignore "$env/bin/python" -m pip install --quiet "${python_tools[@]}" "${torch[@]}"
  echo "${python_tools[*]}" >"$env/tools"
}

# Usage: need_torch_environment DIR VERSION PYTHON
# Makes one with that PyTorch, for PYTHON's wheels: conda-forge's if it has the version, or else PyPI's.
need_torch_environment() {
  local env=$1 torch=() python
  python=$("$3" -c 'import sys; print(*sys.version_info[:2], sep=".")')
  rm -rf "$env"
  if ! micromamba create --yes --quiet --prefix "$env" --channel conda-forge \
    "python=$python" pip "pytorch-cpu=$2" >/dev/null 2>&1; then
    echo "Installing PyTorch $2, which takes several GB, into $env" >&2
    "$3" -m venv --clear "$env"
    torch=("torch==$2.*")
  fi
  "$env/bin/python" -m pip install --quiet "${torch[@]}" numpy matplotlib "$pytest"
}
