#!/usr/bin/env bash
# apt: clang libclang-rt-dev
# minutes: 25
# Under ASan and UBSan: the C tests, a short seeded pass of each fuzzer, the command, and the Python tests that
# need no kernel. Under TSan: the C tests.
set -euo pipefail

build_and_test() {
    CC=clang cmake -S . -B "$1" -G Ninja -DCMAKE_BUILD_TYPE=Sanitized -DPython_EXECUTABLE="$PYTHON" \
        -DCMAKE_C_FLAGS="-O1 -g1 -fno-omit-frame-pointer -fno-sanitize-recover=all -fsanitize=$2" "${@:3}" >/dev/null
    cmake --build "$1" -j "$JOBS" -- --quiet
    (cd "$1" && ctest -j "$JOBS" --output-on-failure --no-tests=error)
}

export LSAN_OPTIONS=suppressions=$PWD/.ci/checks/leaks.txt
export ASAN_OPTIONS=allocator_may_return_null=1 TSAN_OPTIONS=allocator_may_return_null=1
quicker="-mllvm -asan-instrumentation-with-call-threshold=200 -Qunused-arguments"
build_and_test build-asan "address,undefined $quicker" -DTILEWRIGHT_FUZZ=ON

for source in tests/fuzz/*.c; do
    name=$(basename "$source" .c)
    corpus=$(mktemp -d "build-asan/corpus-$name.XXX")
    [[ ! -d tests/fuzz/$name ]] || cp "tests/fuzz/$name"/* "$corpus"
    "build-asan/tests/fuzz/fuzz_$name" -seed=1 -runs=100000 -max_total_time=15 -artifact_prefix=build-asan/ \
        "$corpus" 2>"$corpus.log" || { tail -n 60 "$corpus.log" && exit 1; }
    echo "fuzz_$name: $(tail -n 1 "$corpus.log")"
done

TILEWRIGHT_BUILD=build-asan "$PYTHON" -m pytest -q -n "$JOBS" tests/test_command.py --device cpu
# The example keeps what it loads until it ends.
TILEWRIGHT_BUILD=build-asan ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 "$PYTHON" -m pytest -q tests/llama/test_llama_input.py
# Python was built without ASan, so its runtime has to come first; and Python frees little at exit. Two tests would
# double the time. slow.sh runs them, and the C tests above have walked every instruction set.
LD_PRELOAD="$(clang -print-file-name="libclang_rt.asan-$(uname -m).so") libstdc++.so.6" \
    ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 PYTHONMALLOC=malloc PYTHONPATH=$PWD/build-asan/python \
    "$PYTHON" -m pytest -q -n "$JOBS" --capture=sys tests/conformance tests/test_package.py --device cpu --effort 0.1 \
    -k 'not each_lesser_instruction_set and not row_of_billions'

# A simulated thread never returns, so its calls would pile up in TSan's record of the stack until that overflows.
# Without the record, a report has only the racing lines themselves.
build_and_test build-tsan "thread -mllvm -tsan-instrument-func-entry-exit=0 -Qunused-arguments" -DTILEWRIGHT_PYTHON=OFF
