#!/usr/bin/env bash
# Written by `wheelfactory image`. Remove this line, and your edits are kept.
#
#   bash setup.sh [MODE=pinned|stable|nightly] [DEVICE=gpu|tpu|cpu] [CUDA=13.0] [VENV=DIR]
#
# Installs what the plan in modes/ lists into VENV, and what requirements.d/ adds to that. It
# removes only what it installed itself, and only adds to an environment that it did not make.
# It works in an image and on a bare machine.
set -euo pipefail

fail() { echo "error: $*" >&2; exit 2; }
have() { command -v "$1" >/dev/null; }

export IMAGE_DIR
IMAGE_DIR=$(cd "$(dirname "${BASH_SOURCE[0]:-.}")" && pwd)
defaults=(@MODE@ @DEVICE@ @CUDA@ @VARIANT@)
[[ ! -f $IMAGE_DIR/defaults ]] || read -ra defaults <"$IMAGE_DIR/defaults"
MODE=${MODE:-${defaults[0]}}
DEVICE=${DEVICE:-${defaults[1]}}
CUDA=${CUDA:-${defaults[2]:-}}
VARIANT=${VARIANT:-${defaults[3]:-}}
VENV=${VENV:-$IMAGE_DIR/venv}
INDEX_URL=${INDEX_URL:-}
UV_VERSION=@UV_VERSION@
STEP=dependencies

while (($#)) && [[ $1 != -- ]]; do
  name=${1%%=*}
  [[ $1 == *=* && ${name^^} =~ ^(MODE|DEVICE|CUDA|VARIANT|VENV|INDEX_URL|STEP)$ ]] ||
    fail "cannot use '$name'. Give MODE=, DEVICE=, CUDA=, VARIANT=, VENV= or INDEX_URL=."
  printf -v "${name^^}" %s "${1#*=}"
  shift
done
MODE=${MODE,,} DEVICE=${DEVICE,,}
[[ $MODE =~ ^(pinned|stable|nightly)$ ]] || fail "MODE=$MODE. Choose pinned, stable or nightly."
[[ $DEVICE =~ ^(gpu|tpu|cpu)$ ]] || fail "DEVICE=$DEVICE. Choose gpu, tpu or cpu."
[[ $DEVICE == gpu ]] || CUDA=

# Build secrets, where they are mounted. Logins are read from ~/.netrc.
if [[ -s /run/secrets/ca-bundle ]]; then
  export {SSL_CERT_FILE,PIP_CERT,GIT_SSL_CAINFO}=/run/secrets/ca-bundle
fi
if [[ -s /run/secrets/environment ]]; then
  # shellcheck source=/dev/null
  source /run/secrets/environment
fi
export GIT_TERMINAL_PROMPT=0 UV_LINK_MODE=copy UV_PYTHON_DOWNLOADS=never UV_SYSTEM_CERTS=1
UV=$IMAGE_DIR/tools/bin/uv

have_pip() { python3 -c 'import pip' 2>/dev/null; }
have_python() { have_pip || python3 -c 'import ensurepip' 2>/dev/null; }

install_system_packages() {
  if have apt-get; then
    apt-get update
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"
    rm -rf /var/lib/apt/lists/*
  elif have dnf; then
    set -- "${@/python3-venv/python3-pip}"
    set -- "${@/%python3-dev/python3-devel}"
    set -- "${@/#libc6-dev/glibc-devel}"
    set -- "${@/#g++/gcc-c++}"
    dnf install -y "${@/=/-}"
    dnf clean all
  else
    fail "install $* first: there is neither apt-get nor dnf."
  fi
}

list_system_packages() {
  if have dpkg-query; then
    dpkg-query --show --showformat '${Package}=${Version}\n'
  elif have rpm; then
    rpm --query --all --queryformat '%{NAME}=%{VERSION}-%{RELEASE}\n' | grep -v ^gpg-pubkey
  fi | sort
}

have_python_headers() {
  python3 -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null
}

# Prints these names, one a line. For c-compiler and c++-compiler, it prints what is missing of one.
real_packages() {
  local name
  for name; do
    case $name in
      c-compiler) have gcc || have clang || printf '%s\n' gcc libc6-dev ;;&
      c++-compiler) have g++ || echo g++ ;;&
      c-compiler | c++-compiler) have_python_headers || echo python3-dev ;;
      *) echo "$name" ;;
    esac
  done
}

# Prints NAME=VERSION for all that it adds or changes. Pinned mode must have named each of them so.
add_system_packages() {
  local before added unpinned packages
  mapfile -t packages < <(real_packages "$@")
  set -- ${packages[@]+"${packages[@]}"}
  (($#)) || return 0
  before=$(list_system_packages)
  install_system_packages "$@" >&2
  added=$(comm -13 <(echo "$before") <(list_system_packages))
  unpinned=$(comm -23 <(echo "$added" | sed '/^$/d') <(printf '%s\n' "$@" | sort))
  [[ $MODE != pinned || ! $unpinned ]] ||
    fail "pinned mode, but nothing pins ${unpinned//$'\n'/, }. Run wheelfactory bump."
  echo "$added"
}

# What this script itself needs.
need_system_packages() {
  [[ $MODE != pinned ]] || fail "pinned mode needs $* in the base, or in system-packages."
  install_system_packages ca-certificates "$@"
}

add_user() {
  local name=$1 id=${2:-}
  id "$name" &>/dev/null || useradd --create-home ${id:+--non-unique --uid "$id"} "$name"
  [[ ! $id || $(id -u "$name") == "$id" ]] || fail "the base has a user $name with another id."
  install -d -o "$name" /app
}

install_projects() {
  local tools=$VENV/build-constraints.txt
  install_tools
  [[ -s $tools ]] && set -- --build-constraints "$tools" "$@"
  "$UV" pip install --no-config --python "$VENV" --no-deps "$@"
}

install_tools() {
  local pip=(python3 -m pip) scratch
  have_python || need_system_packages python3 python3-venv
  for UV in uv "$UV"; do
    [[ "$("$UV" --version 2>/dev/null) " == "uv $UV_VERSION "* ]] && return
  done
  scratch=$(mktemp -d)
  if ! have_pip; then
    python3 -m venv "$scratch"
    pip=("$scratch/bin/pip")
  fi
  PIP_CONSTRAINT='' "${pip[@]}" install --quiet --no-cache-dir --disable-pip-version-check \
    --upgrade --target "$IMAGE_DIR/tools" "uv==$UV_VERSION"
  rm -rf "$scratch"
}

make_venv() {
  [[ ! -e $VENV || ! $(ls -A "$VENV") ]] ||
    fail "$VENV holds files, and no Python that works. Give VENV= a new folder."
  "$UV" venv --quiet --no-project --python python3 "$VENV"
  touch "$VENV/made-by-setup" # install.py may then replace what is in it.
}

# Installs the compilers that the plan's packages need when they run, unless they are here.
install_compilers() {
  local wanted missing
  mapfile -t wanted < <("$VENV/bin/python" -c '
import json, sys
for name in json.load(open(sys.argv[1])).get("compilers", ()):
    print("c-compiler" if name == "cc" else "c++-compiler")' "$1")
  ((${#wanted[@]})) || return 0
  missing=$(real_packages "${wanted[@]}")
  [[ $missing ]] || return 0
  ((EUID == 0)) || fail "install ${missing//$'\n'/ } first, or run this as root."
  add_system_packages "${wanted[@]}" >>"$IMAGE_DIR/system.txt"
}

install_dependencies() {
  local plan=$IMAGE_DIR/modes/$MODE/$DEVICE${CUDA:+-cu${CUDA//[!0-9]/}}-$HOSTTYPE
  plan+=${VARIANT:+-$VARIANT}.json
  echo "MODE=$MODE DEVICE=$DEVICE CUDA=${CUDA:-none} VENV=$VENV"
  [[ -f $plan ]] || fail "there is no $plan. Run wheelfactory image for that mode and CUDA."
  install_tools
  have git || ! grep -qrs 'git+' "$IMAGE_DIR/requirements.d" "$plan" || need_system_packages git
  [[ -x $VENV/bin/python ]] || make_venv
  install_compilers "$plan"
  "$VENV/bin/python" "$IMAGE_DIR/install.py" "$UV" "$plan" ${INDEX_URL:+--extra-index-url "$INDEX_URL"}
  "$VENV/bin/python" "$IMAGE_DIR/check.py"
}

case STEP=$STEP in
  STEP=system) add_system_packages "${@:2}" ;;
  STEP=tools) install_tools ;;
  STEP=dependencies) install_dependencies ;;
  STEP=user) add_user "${@:2}" ;;
  STEP=code) install_projects "${@:2}" ;;
  *) fail "STEP=$STEP. Choose system, tools, dependencies, user or code." ;;
esac
