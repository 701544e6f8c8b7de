#!/usr/bin/env bash
# when: idle
# minutes: 55
# Cross-compiles and links the library, the command and the examples for macOS on Arm. Nothing here can run them.
set -euo pipefail

folder=$PWD/build/zig
[[ -d $folder ]] || "$PYTHON" -m pip install --quiet --no-compile --target "$folder" ziglang==0.17.1
export PATH=$folder/ziglang:$PATH ZIG_GLOBAL_CACHE_DIR=$folder/cache
unset CMAKE_C_COMPILER_LAUNCHER # zig has a cache of its own

# Unoptimized, zig would add UBSan's checks, and forced inlining would make the vector loops huge.
flags=(-O0 -g0 -fno-sanitize=undefined -Dalways_inline=unused)
cmake -S . -B build-macos -G Ninja --no-warn-unused-cli --toolchain cmake/macos.cmake -DCMAKE_BUILD_TYPE=Quick \
    -DCMAKE_C_FLAGS_QUICK="${flags[*]}" >/dev/null
cmake --build build-macos -j "$JOBS" --target tilewright tilewright_command llama demo -- --quiet

for file in libtilewright.dylib tilewright llama demo; do
    magic=$(od -An -tx1 -N8 "build-macos/$file")
    [[ $magic == " cf fa ed fe 0c 00 00 01" ]] || { echo "$file is not Mach-O for Arm: $magic" && exit 1; }
done
for set in i8mm neonbf16; do
    grep -q "^tw_compiles_$set:INTERNAL=1" build-macos/CMakeCache.txt || { echo "$set is left out" && exit 1; }
done
echo "macos: linked, and not run"
