#!/usr/bin/env bash
# Runs dwell's tests and benchmarks on a machine with a GPU. It never falls back to the simulator.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
export DWELL_DEVICE=${DWELL_DEVICE:-cuda:0}
export DWELL_BUILT=$here/lib PYTHONPATH=$here/python
data=$here/examples/search/data

# What `cksum` gives for the exact ten nearest rows of each digit, as computed with NumPy.
DIGITS_TOP10="701082611 41521"

limited() { timeout --kill-after=5 "$@"; }

EXAMPLES=(hello lookup {custom_kernel,ping_pong}{," --grid"} "solve --poisson 100 --parents 7")

run_tests() {
    local status=0
    limited 280 "$here/bin/suite" "${1:-gpu::}" || status=1
    for example in "${EXAMPLES[@]}"; do
        # shellcheck disable=SC2086
        limited 15 "$here/bin/"$example || status=1
    done
    limited 20 "$here/bin/live_load" "$here/lib/live_load_next.dwell" || status=1
    if [ "$(limited 20 "$here/bin/search" "$data"/digits-{base,queries}.npy | cksum)" = "$DIGITS_TOP10" ]; then
        echo "search gave the reference answers"
    else
        echo "search gave WRONG answers"
        status=1
    fi
    limited 60 python3 "$here/examples/lstm/compare.py" "$here/bin/lstm" || status=1
    limited 120 python3 "$here/examples/generate/compare_logits.py" "$here/bin/logits" || status=1
    return $status
}

run_languages() { limited 200 python3 -m pytest -q -rs "$here/tests/languages"; }

run_memcheck() {
    local status=0 tool
    tool=$(command -v compute-sanitizer || echo /usr/local/cuda/bin/compute-sanitizer)
    cd "$here"
    for example in "${EXAMPLES[@]}" "live_load lib/live_load_next.dwell" "search $(echo examples/search/data/digits-{base,queries}.npy)"; do
        echo "$example:"
        # shellcheck disable=SC2086
        limited 60 "$tool" --tool memcheck --error-exitcode 1 --show-backtrace device \
            bin/$example | sed -n "/^=====/p" || status=1
    done
    echo "teams and pipelines:"
    for test in a_pipeline_brings a_teams_reductions signals_hand structs_of_slices; do
        limited 60 "$tool" --tool memcheck --error-exitcode 1 bin/suite "gpu::$test" | sed -n "/^=====/p" || status=1
    done
    return $status
}

PARTS=(calls flows jobs generate leases twins python)

# Measures one part, or all, and writes bench.csv from every part that the folder has.
run_benchmarks() {
    local folder=$1 status=0 part
    shift
    mkdir -p "$folder"
    NVCC=${NVCC:-$(command -v nvcc || echo /usr/local/cuda/bin/nvcc)}
    export NVCC
    [ $# -gt 0 ] || set -- "${PARTS[@]}"
    for part; do
        limited 290 "$here/bin/report" "$here" "$part" > "$folder/$part.part" || status=1
    done
    {
        echo "case,metric,value,least,most"
        # The name is the metric, so that every value is a number.
        nvidia-smi --query-gpu=name,driver_version --format=csv,noheader | sed -n '1s/\(.*\), \(.*\)/gpu,\1 with driver \2,1,1,1/p'
        echo "cpu,$(sed -n 's/^model name.*: //p' /proc/cpuinfo | head -n 1 | tr -d ,),$(nproc),$(nproc),$(nproc)"
        cat "$folder"/*.part
    } > "$folder/bench.csv"
    return $status
}

soaks() { "$here/bin/suite" --list gpu::soak_ | sed -n 's/^gpu::soak_\([a-z]*\).*/\1/p'; }

run_soak() {
    local names
    names=$(soaks)
    grep -qxF -- "$1" <<< "$names" || { echo "no soak is called '$1'; there are: ${names//$'\n'/ }" >&2; exit 2; }
    # One soak runs more services than there are hardware queues by default.
    CUDA_DEVICE_MAX_CONNECTIONS=32 DWELL_SOAK=1 limited 290 "$here/bin/suite" "gpu::soak_$1"
}

case "${1:-} $#" in
    "test 1" | "test 2") run_tests "${2:-}" ;;
    "languages 1") run_languages ;;
    "memcheck 1") run_memcheck ;;
    "bench 2" | "bench 3") run_benchmarks "${@:2}" ;;
    "soak 2") run_soak "$2" ;;
    *) echo "usage: run.sh test [FILTER] | run.sh languages | run.sh memcheck | run.sh bench DIR [PART] | run.sh soak NAME" >&2; exit 2 ;;
esac
