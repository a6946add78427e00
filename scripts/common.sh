# shellcheck shell=bash
# What the scripts share. All that they say goes to stderr, so that stdout is the program's alone.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${WARPNET_BUILD:-$root/build}
# shellcheck disable=SC2034 # for the scripts that read this one
library_packages=(gcc g++ make cmake pkg-config zlib1g-dev libjansson-dev libstb-dev)

say() {
    printf 'warpnet: %s\n' "$*" >&2
}

# Installs those of the named Debian packages that are missing. A program that is on the PATH counts
# as its package, wherever it came from.
need_packages() {
    if ! command -v apt-get >/dev/null; then
        say "this is not Debian or Ubuntu, so install these yourself if the build fails: $*"
        return
    fi
    local package missing=() as_root=()
    for package; do
        type -P "$package" >/dev/null ||
            [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *"ok installed"* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    say "installing missing packages with ${as_root[*]:+sudo }apt-get: ${missing[*]}"
    "${as_root[@]}" apt-get update -qq >&2 || say "apt-get update failed; trying the lists at hand"
    if ! "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2; then
        say "could not install them; as root, run: apt-get install ${missing[*]}"
        return 1
    fi
}

# Configures the build folder, for the GPU if there is a CUDA toolkit. Arguments go to CMake.
configure() {
    local cuda=ON release
    type -P nvcc >/dev/null || PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
    release=$("${CUDACXX:-nvcc}" --version 2>/dev/null | sed -n 's/.*release \([0-9]*\)\.\([0-9]\).*/\1\2/p') || :
    if ((${release:-0} < 123)); then
        cuda=OFF
        say "found no nvcc of CUDA 12.3 or later, so this build is for the CPU only. For the GPU," \
            "install the CUDA toolkit (https://developer.nvidia.com/cuda-downloads), put nvcc on" \
            "the PATH and run this again."
    fi
    cmake -S "$root" -B "$build" --log-level=WARNING -DWARPNET_CUDA=$cuda "$@" >&2
}

compile() {
    cmake --build "$build" --parallel "$(env -u OMP_NUM_THREADS nproc)" --target "$1" >&2
}
