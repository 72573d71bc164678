#!/bin/sh
# Cross-compiles danlu for 64-bit Arm, and runs that machine's Python under qemu-user with the arguments given:
#
#   tools/emulate_arm.sh -m pytest tests/devices/cpu/test_int8.py
#
# Needs Debian or Ubuntu with g++-aarch64-linux-gnu and qemu-user, and cmake, ninja and pip on the path. It installs
# nothing: Python and its packages are unpacked in build/arm. QEMU_CPU chooses the processor.
set -eu
cd "$(dirname "$0")/.."
arm=$PWD/build/arm

for tool in apt-get aarch64-linux-gnu-g++ qemu-aarch64; do
  command -v $tool >/dev/null || {
    echo "$0 needs $tool. On Debian, run: apt-get install g++-aarch64-linux-gnu qemu-user" >&2
    exit 1
  }
done

# The system's sources of packages, with a state of its own in which nothing is installed.
arm_apt() {
  apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" \
    -o Dir::State="$arm/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$arm/apt" -o Debug::NoLocking=1 "$@"
}

if [ ! -e "$arm/has-python" ]; then
  mkdir -p "$arm/apt/lists/partial" "$arm/apt/archives/partial" "$arm/root"
  arm_apt update
  arm_apt install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
  for package in "$arm"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$arm/root"; done
  [ -e "$arm/root/lib" ] || ln -s usr/lib "$arm/root/lib"
  # This script is `sys.executable`, so that a test can start Python again without the kernel's binfmt_misc.
  cat >"$arm/python" <<'END'
#!/bin/sh
arm=$(dirname "$0")
export PYTHONHOME="$arm/root/usr" PYTHONPATH="$arm/../../src:$arm/packages" PYTHONNOUSERSITE=1
exec qemu-aarch64 -L "$arm/root" -0 "$0" "$arm/root/usr/bin/python3" "$@"
END
  chmod +x "$arm/python"
  touch "$arm/has-python"
fi

if [ ! "$arm/has-packages" -nt pyproject.toml ]; then
  "$arm/python" - >"$arm/requirements.txt" <<'END'
import tomllib

with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)
print(*project["project"]["dependencies"], *project["build-system"]["requires"], sep="\n")
END
  python3 -m pip install --quiet --no-compile --no-warn-conflicts --upgrade --target "$arm/packages" \
    --python-version "$("$arm/python" -c 'import platform; print(platform.python_version())')" --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    --requirement "$arm/requirements.txt" pytest pytest-xdist
  touch "$arm/has-packages"
fi

# Debian keeps pyconfig.h in a folder for each architecture, which the cross compiler does not search.
cmake -S . -B "$arm/native" -G Ninja -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter '$arm/root/usr/include'" \
  -DPython_EXECUTABLE="$arm/python" -DPython_INCLUDE_DIR="$(echo "$arm"/root/usr/include/python3*)" -DDANLU_WERROR=ON
cmake --build "$arm/native" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
cmake --install "$arm/native" --prefix src
exec "$arm/python" "$@"
