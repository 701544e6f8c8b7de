#!/usr/bin/env bash
# when: idle
# minutes: 55
# apt: gcc-mingw-w64-x86-64-posix wine wine64 clang xz-utils
# Cross-compiles for Windows, and runs the C tests, the command and the model example under Wine.
set -euo pipefail

for language in c:c11 c++:c++17; do
    clang --target=x86_64-pc-windows-msvc -ffreestanding -fsyntax-only -Wall -Wextra -Werror -Wno-unused-function \
        -x "${language%:*}" -std="${language#*:}" include/tilewright.h
done
if [[ $(uname -m) != x86_64 ]]; then
    echo "Skipped: Wine runs these programs on x86-64 alone"
    exit 0
fi

# Debian has cmocka for Windows only as source. Its lists of sources go in the folder, and not in the system's.
cmocka=$PWD/build/cmocka-windows
if [[ ! -f $cmocka/libcmocka.a ]]; then
    rm -rf "$cmocka" && mkdir -p "$cmocka"/{lists/partial,sources}
    (
        cd "$cmocka"
        apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Created-By: Packages' |
            sort -u >sources/all.list
        apt=(apt-get -qq -o Acquire::Retries=3 -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$PWD/sources"
            -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD")
        "${apt[@]}" update || echo "Some lists of sources could not be fetched; trying with the others" >&2
        "${apt[@]}" source --download-only cmocka
        tar -xf cmocka_*.orig.tar.xz --strip-components 1
        x86_64-w64-mingw32-gcc-posix -D_UCRT -DHAVE_{SIGNAL,INTTYPES,MALLOC,STRINGS}_H -Iinclude -c src/cmocka.c
        x86_64-w64-mingw32-ar rcs libcmocka.a cmocka.o
    )
fi

# Without any optimization, the vector loops take far longer to compile.
type=${WINDOWS_BUILD_TYPE:-Quick}
build=build-windows${WINDOWS_BUILD_TYPE:+-${type,,}}
cmake -S . -B "$build" -G Ninja --no-warn-unused-cli --toolchain cmake/mingw.cmake -DCMAKE_BUILD_TYPE="$type" \
    -DCMAKE_C_FLAGS_QUICK=-Og -DCMOCKA_INCLUDE_DIR="$cmocka/include" -DCMOCKA_LIBRARY="$cmocka/libcmocka.a" >/dev/null
cmake --build "$build" -j "$JOBS" -- --quiet

export WINEPREFIX=$PWD/build/wine WINEDEBUG=-all LC_ALL=C.UTF-8
export WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe,winedbg.exe="
# Wine reads a whole folder to learn that it lacks a file, so the cache is a small one.
export TILEWRIGHT_CACHE_DIR=$PWD/$build/cache
mkdir -p "$WINEPREFIX"
trap 'wineserver -k' EXIT
wineserver -p
wine wineboot --init >/dev/null 2>&1
wine winecfg -v win10 >/dev/null 2>&1
(cd "$build" && ctest -j "$JOBS" --output-on-failure --no-tests=error)
TILEWRIGHT_WINDOWS_BUILD=$build "$PYTHON" -m pytest -q tests/test_windows.py
