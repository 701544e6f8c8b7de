#!/usr/bin/env bash
# when: idle
# minutes: 55
# apt: clang-format clang-tidy git
# clang-format, clang-tidy and ruff on all code, and mypy on the package.
set -uo pipefail
status=0

git ls-files -z '*.[ch]' | xargs -0 clang-format --dry-run --Werror || status=1
"$PYTHON" -m ruff format --check . || status=1
"$PYTHON" -m ruff check . || status=1
"$PYTHON" -m mypy || status=1

# Every file that the build compiles, and through them the headers. The analyzer gets a third of its usual budget
# for each function, since a few long ones would take most of the time.
budget=(--extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=75000})
git ls-files '*.c' | while read -r file; do
    grep -qF "\"file\": \"$PWD/$file\"" build/compile_commands.json && echo "$file"
done | xargs -P "$JOBS" -n 4 clang-tidy -p build --quiet --extra-arg=-Wno-unknown-warning-option "${budget[@]}" 2>&1 |
    grep -v ' generated\.$'
((PIPESTATUS[2] == 0)) || status=1

# Kernels compile only behind a blueprint's macros, which leave parameters unused and branches constant.
rm -rf build/kernel-sources && mkdir build/kernel-sources
"$PYTHON" .ci/checks/kernel_sources.py build/kernel-sources || status=1
clang-tidy --quiet --checks='-misc-*,-clang-analyzer-*' build/kernel-sources/*.c -- -std=gnu11 -DARCH=90 -w || status=1
exit $status
