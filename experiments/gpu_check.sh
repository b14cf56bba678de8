#!/usr/bin/env bash
# Runs the tests that matter, the benchmark and Figure 1 on the device that JAX finds, and writes
# FOLDER/report.txt. It needs no network. The stages' time limits add up to under 8 minutes.
set -uo pipefail
[ $# = 1 ] || { echo "usage: $0 FOLDER" >&2; exit 2; }
mkdir -p "$1" && out=$(cd "$1" && pwd) || exit 2
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
report=$out/report.txt
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} JAX_COMPILATION_CACHE_DIR=$out/cache
export XLA_PYTHON_CLIENT_PREALLOCATE=false
export XLA_FLAGS=${XLA_FLAGS-} # set, so that the tests use the optimising compiler
: >"$report" || exit 2
failed=0

say() { echo "$*" | tee -a "$report"; }

# stage TITLE SECONDS "PACKAGES" ARGUMENTS...
stage() {
  local title=$1 limit=$2 packages=$3 start=$SECONDS
  shift 3
  say "== $title"
  for package in $packages; do
    if ! "$python" -c "import importlib.util as u, sys; sys.exit(not u.find_spec('$package'))"; then
      say "skipped: $package is not installed"
      return
    fi
  done
  timeout "$limit" "$python" -u "$@" 2>&1 | tee -a "$report"
  case ${PIPESTATUS[0]} in
    0) say "done in $((SECONDS - start)) s" ;;
    124) say "FAILED: stopped after $limit s" && failed=1 ;;
    *) say "FAILED" && failed=1 ;;
  esac
}

platform=$("$python" -c "import jax; print(jax.default_backend())") || exit 1
# A CPU cannot do the full sizes in the time.
if [ "$platform" = cpu ]; then shrink=100 length=1000; else shrink=1 length=100000; fi
say "platform: $platform; lengths are divided by $shrink"

stage "Device" 15 "" -c "import jax; print('JAX', jax.__version__, jax.devices()[0].device_kind)"
stage "Tests" 150 "pytest scipy matplotlib pandas" -m pytest -q -p no:cacheprovider \
  tests/inference/test_long_chains.py tests/active/test_gains.py \
  -m "" -k "(ragged and not per) or same_sample or (float64 and binary and not 10) or million"
benchmark=(experiments/benchmark.py --out "$out" --rounds 3 --shrink $shrink
  --without hmmlearn --without "dynamax, parallel")
stage "Benchmark, 1000 x 10^5" 80 "matplotlib xarray" "${benchmark[@]}" --suite large
stage "Benchmark, 1000 x 10^4" 100 "matplotlib xarray" "${benchmark[@]}" --only "1000 x 10^4"
for run in "with compilation" "from the compilation cache"; do
  folder=$(mktemp -d "$out/figure1.XXXX")
  stage "Figure 1, $run" 60 "typer rich xarray h5netcdf matplotlib" \
    -m bshmm_jax figure1 --length $length --out "$folder"
done
rm -rf "$out/cache"
say "report: $report"
exit $failed
