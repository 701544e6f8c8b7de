#!/usr/bin/env bash
# apt: clang g++ git pkg-config
# minutes: 20
# Every way to install, each tried from outside the checkout.
set -euo pipefail
root=$PWD work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
# Each build lies in its sources' build/, so that ccache, set up by .ci/run, sees them all as one.
export CMAKE_GENERATOR=Ninja CC=cc SKBUILD_BUILD_DIR=build
passed=0

pass() {
    echo "ok: $*"
    passed=$((passed + 1))
}

# Builds and runs tests/outside in the folder $1, with the other arguments for CMake.
try_outside_project() {
    cmake -S "$root/tests/outside" -B "$1" -DCMAKE_BUILD_TYPE=Release "${@:2}" >/dev/null
    cmake --build "$1" -j "$JOBS" -- --quiet
    "$1/from_c"
    "$1/from_cxx"
}

try_package() {
    venv/bin/python - <<'PYTHON'
import importlib.metadata, pathlib, sys
import numpy as np
import tilewright as tw

folder = pathlib.Path(tw.__file__).parent
assert folder.is_relative_to(sys.prefix)
assert all((folder / name).exists() for name in ("py.typed", "_core.pyi", "torch/__init__.py"))
assert tw.__version__ == importlib.metadata.version("tilewright")
assert importlib.metadata.entry_points(group="torch_dynamo_backends", name="tilewright")
np.save("a.npy", a := np.arange(4.0).reshape(2, 2))
assert (tw.matmul(a, a) == a @ a).all() and (tw.matmul(a, a, device="sim:sm_80") == a @ a).all()
PYTHON
    venv/bin/tilewright matmul a.npy a.npy -o c.npy
    venv/bin/python -c 'import numpy; assert numpy.load("c.npy").tolist() == [[2, 3], [6, 11]]'
}

cmake --install "$root/build" --prefix "$work/first" >/dev/null
mv first prefix # an installed tree can be moved
prefix/bin/tilewright --version
strip -o stripped.so "$(find prefix -name libtilewright.so)"
size=$(stat -c %s stripped.so)
((size < 3000000)) || { echo "the stripped library has $size bytes, over 3 MB" && exit 1; }
pass "cmake --install; the stripped library has $size bytes"

PKG_CONFIG_PATH=$(dirname "$(find "$work/prefix" -name tilewright.pc)") && export PKG_CONFIG_PATH
for compilers in gcc:g++ clang:clang++; do
    cc=${compilers%:*}
    CC=$cc CXX=${compilers#*:} try_outside_project "with-$cc" -DCMAKE_PREFIX_PATH="$work/prefix"
    pass "find_package, from C and C++, with $cc"
    read -ra flags < <(pkg-config --cflags --libs tilewright)
    "$cc" -std=c11 "$root/tests/outside/program.c" "${flags[@]}" -o program
    LD_LIBRARY_PATH=$PKG_CONFIG_PATH/.. ./program
    pass "pkg-config, with $cc"
done

(cd "$root" && "$PYTHON" -c "from scikit_build_core.build import build_sdist; build_sdist('$work')" >/dev/null)
mkdir source && tar -xf tilewright-*.tar.gz -C source --strip-components 1
try_outside_project source/build -DTILEWRIGHT_SOURCE="$work/source"
rm -r source/build
pass add_subdirectory

"$PYTHON" -m venv venv
venv/bin/pip install --quiet tilewright-*.tar.gz
try_package
pass "pip install of the sdist"

venv/bin/pip wheel --quiet --no-deps ./source
venv/bin/pip install --quiet --force-reinstall --no-deps tilewright-*-cp311-abi3-*.whl
try_package
pass "pip install of the abi3 wheel"

venv/bin/pip install --quiet --force-reinstall --no-deps "git+file://$root"
try_package
pass "pip install of a git URL"
echo "install: $passed passed, 0 failed"
