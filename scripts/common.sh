# shellcheck shell=bash
# Sourced by every script here: strict mode, the checkout's folders, and its tools on PATH.
set -euo pipefail

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$(realpath -m "$checkout/.local")
export PATH="$tools/bin:$PATH"

say() {
  printf '%s\n' "$*" >&2
}

die() {
  say "$(basename "$0"): $*"
  exit 2
}

# Ends the script if the stamp file says that the wanted tools are installed. Otherwise holds a
# lock until the script ends, so that two makes can't install over each other.
exit_if_installed() {
  local stamp=$1 wanted=$2
  mkdir -p "$tools/bin"
  exec 9>"$tools/lock"
  flock 9
  if [[ -f $stamp && $(<"$stamp") == "$wanted" ]]; then
    exit 0
  fi
}
