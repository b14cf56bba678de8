#!/usr/bin/env bash
# Times and checks the package on a GPU, from a checkout, within 8 minutes and with no network.
#
#   gpu_check.sh FOLDER              writes FOLDER/report.txt, line by line
#   gpu_check.sh FOLDER --rehearse   the same on a CPU, at a hundredth of the size
#   gpu_check.sh --pack              where there is a network: puts what it needs beside JAX into
#                                    build/packages, for a machine that has nothing else
set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
if [ "${1-}" = --pack ]; then
  exec "$python" -m pip install --quiet --upgrade --no-deps --no-compile --target "$root/build/packages" \
    absl-py jaxtyping lazy-loader msgspec optax packaging typing-extensions wadler-lindig
fi
[ $# -ge 1 ] || { sed -n 2,7p "$0" >&2; exit 2; }
mkdir -p "$1" && out=$(cd "$1" && pwd) && : >"$out/report.txt" || exit 2
cd "$root" || exit 2
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}:$root/build/packages
export XLA_PYTHON_CLIENT_PREALLOCATE=false
failed=0

say() { echo "$*" | tee -a "$out/report.txt"; }

# stage TITLE SECONDS ARGUMENTS...
stage() {
  local title=$1 limit=$2 start=$SECONDS
  shift 2
  say "== $title"
  timeout --kill-after=2 "$limit" "$python" -u "$@" 2>&1 | tee -a "$out/report.txt"
  case ${PIPESTATUS[0]} in
    0) say "done in $((SECONDS - start)) s" ;;
    124 | 137) say "FAILED: stopped after $limit s" && failed=1 ;;
    *) say "FAILED" && failed=1 ;;
  esac
}

if [ "${2-}" = --rehearse ]; then shrink=100; else shrink=1; fi
stage "Device" 25 experiments/gpu_check.py device $shrink
[ $failed = 0 ] || exit 1
stage "Against the fastest peer, 1000 x 10^5" 110 experiments/benchmark.py --suite large \
  --out "$out" --rounds 3 --shrink $shrink --without hmmlearn --without "dynamax, parallel"
stage "Decoding, gains, a plan, a gradient and a fit, against the CPU's" 240 experiments/gpu_check.py agreement $shrink
stage "Figure 1" 100 experiments/gpu_check.py figure1 $shrink
exit $failed
