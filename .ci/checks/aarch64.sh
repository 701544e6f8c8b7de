#!/usr/bin/env bash
# apt: gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
# minutes: 15
# Cross-compiles the library, and runs the CPU's tests on emulated cores of three generations.
set -euo pipefail

cmake -S . -B build-aarch64 -G Ninja -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DTILEWRIGHT_PYTHON=OFF -DTILEWRIGHT_TESTS=OFF >/dev/null
cmake --build build-aarch64 -j "$JOBS" -- --quiet
for test in test_cpu_products test_cpu_attention test_quantized; do
    aarch64-linux-gnu-gcc -O2 -D_GNU_SOURCE -Iinclude -Isrc -Ikernels "tests/c/$test.c" \
        build-aarch64/libtilewright.a -lm -o "build-aarch64/$test"
done

# Arguments: the core, and a pattern for the microkernels that must come first on it.
run_on() {
    qemu-aarch64 -cpu "$1" -L /usr/aarch64-linux-gnu build-aarch64/test_cpu_products | tee build-aarch64/report
    grep -q "^$2 " build-aarch64/report
    qemu-aarch64 -cpu "$1" -L /usr/aarch64-linux-gnu build-aarch64/test_quantized
}

run_on max "bf16_neonbf16 .* i8_i8mm"
qemu-aarch64 -cpu max -L /usr/aarch64-linux-gnu build-aarch64/test_cpu_attention
run_on neoverse-n1 i8_dotprod
run_on cortex-a72 f32_neon
