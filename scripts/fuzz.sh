#!/bin/sh
# Runs libFuzzer on each target of tests/fuzz, on stable Rust. It needs a C++ compiler.
#
#   fuzz.sh SECONDS TARGET...
#
# The corpora, and any input that fails, are kept in build/fuzz.
set -eu

seconds=$1
shift
host=$(rustc --print host-tuple)
# With --target, build scripts are not instrumented.
RUSTFLAGS="-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares -Cdebug-assertions -Ccodegen-units=1" \
    cargo build --quiet --release --locked --target "$host" --target-dir target/fuzz \
    --package hydra-fuzz --features engine,libfuzzer-sys/link_libfuzzer

# Some targets write a file for each input.
[ ! -w /dev/shm ] || export TMPDIR=/dev/shm

for target; do
    mkdir -p "build/fuzz/$target"
    if ! HYDRA_FUZZ_TARGET=$target "target/fuzz/$host/release/hydra-fuzz" "build/fuzz/$target" \
        -max_total_time="$seconds" -timeout=10 -artifact_prefix="build/fuzz/$target-" \
        2>"build/fuzz/$target.log"; then
        tail -n 30 "build/fuzz/$target.log"
        exit 1
    fi
    echo "$target: $(tail -n 1 "build/fuzz/$target.log")"
done
