#!/usr/bin/env bash
# Installs the library into a scratch folder, then builds and runs the examples from outside the tree.
# Takes the build folder, the examples' folder, and the flags that find Eigen.
set -euo pipefail
build=$1 examples=$2 flags=("${@:3}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

meson install -C "$build" --no-rebuild --quiet --tags devel --destdir "$scratch/root"
cp -r "$examples" "$scratch/example"
cd "$scratch/example"
package=$(find "$scratch/root" -name fusewright.pc)
export PKG_CONFIG_PATH=${package%/*} PKG_CONFIG_SYSROOT_DIR=$scratch/root LD_LIBRARY_PATH=${package%/*/*}
read -ra found < <(pkg-config --keep-system-cflags --keep-system-libs --cflags --libs fusewright)

${CXX:-c++} -std=c++20 -Wall -Wextra -Werror on_eigen.cpp "${flags[@]}" "${found[@]}" -o on_eigen
./on_eigen | grep "^right"
FUSEWRIGHT_SIMULATE=1 FUSEWRIGHT_CACHE_DIR=$scratch/cache ./on_eigen | grep "^right"

if ! command -v nvcc >/dev/null; then
  echo "on_device is not built: it needs a CUDA toolkit"
  exit
fi
nvcc -std=c++20 on_device.cpp "${found[@]}" -o on_device
if nvidia-smi --list-gpus &>/dev/null; then ./on_device | grep "^right"; else echo "on_device is not run: it needs a GPU"; fi
