#!/usr/bin/env bash
# Written by `wheelfactory image`. Remove this line, and your edits are kept.
#
#   bash setup.sh [MODE=pinned|stable|nightly] [DEVICE=gpu|tpu|cpu] [CUDA=13.0] [VENV=DIR]
#
# Makes VENV hold exactly what requirements.d/ needs. It works in an image and on a bare machine.
set -euo pipefail

fail() { echo "error: $*" >&2; exit 2; }
have() { command -v "$1" >/dev/null; }

export IMAGE_DIR
IMAGE_DIR=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
defaults=(@MODE@ @DEVICE@ @CUDA@)
[[ ! -f $IMAGE_DIR/defaults ]] || read -ra defaults <"$IMAGE_DIR/defaults"
MODE=${MODE:-${defaults[0]}}
DEVICE=${DEVICE:-${defaults[1]}}
CUDA=${CUDA:-${defaults[2]:-}}
VENV=${VENV:-$IMAGE_DIR/venv}
INDEX_URL=${INDEX_URL:-}
UV_VERSION=@UV_VERSION@
STEP=dependencies

while (($#)) && [[ $1 != -- ]]; do
  name=${1%%=*}
  [[ $1 == *=* && ${name^^} =~ ^(MODE|DEVICE|CUDA|VENV|INDEX_URL|STEP)$ ]] ||
    fail "cannot use '$name'. Give MODE=, DEVICE=, CUDA=, VENV= or INDEX_URL=."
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
  [[ $MODE != pinned ]] || fail "pinned mode installs no system package. Use a base that has $*."
  if have apt-get; then
    apt-get update
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates "$@"
    rm -rf /var/lib/apt/lists/*
  elif have dnf; then
    dnf install -y "${@/python3-venv/python3-pip}" && dnf clean all
  else
    fail "install $* first."
  fi
}

install_tools() {
  local pip=(python3 -m pip) scratch
  have_python || install_system_packages python3 python3-venv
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

install_dependencies() {
  local plan=$IMAGE_DIR/modes/$MODE/$DEVICE${CUDA:+-cu${CUDA//[!0-9]/}}-$HOSTTYPE.json
  echo "MODE=$MODE DEVICE=$DEVICE CUDA=${CUDA:-none} VENV=$VENV"
  [[ -f $plan ]] || fail "there is no $plan. Run wheelfactory image for that mode and CUDA."
  install_tools
  have git || ! grep -qrs 'git+' "$IMAGE_DIR/requirements.d" "$plan" || install_system_packages git
  [[ -x $VENV/bin/python ]] || "$UV" venv --quiet --no-project --python python3 "$VENV"
  # The plan holds the full pin of each of our wheels, and the index that has them.
  "$VENV/bin/python" "$IMAGE_DIR/install.py" "$UV" "$plan" ${INDEX_URL:+--extra-index-url "$INDEX_URL"}
  "$VENV/bin/python" "$IMAGE_DIR/check.py"
}

case $STEP in
  tools) install_tools ;;
  dependencies) install_dependencies ;;
  code) install_tools && "$UV" pip install --python "$VENV" --no-deps "${@:2}" ;;
  *) fail "STEP=$STEP. Choose tools, dependencies or code." ;;
esac
