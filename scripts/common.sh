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

cores() {
    env -u OMP_NUM_THREADS nproc 2>/dev/null || getconf _NPROCESSORS_ONLN
}

# The compute capability of the newest GPU here, as 86 for sm_86, or 0.
card() {
    { echo 0 && nvidia-smi --query-gpu=compute_cap --format=csv,noheader; } 2>/dev/null |
        tr -d . | grep -x '[0-9]*' | sort -n | tail -n 1 || :
}

# pip_install FOLDER PACKAGE...: installs wheels into a folder, whole or not at all, unless it exists.
pip_install() {
    [[ ! -d $1 ]] || return 0
    rm -rf "$1.partial"
    { python3 -m pip --version >/dev/null 2>&1 || need_packages python3-pip; } &&
        PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check --no-compile \
            --only-binary :all: --target "$1.partial" "${@:2}" >&2 &&
        mv "$1.partial" "$1"
}

# fetch_nvcc VERSION FOLDER: gets NVIDIA's wheels of a CUDA 13 toolkit, and prints the path of nvcc.
fetch_nvcc() {
    pip_install "$2" "cuda-toolkit[nvcc,crt,nvvm,cudart,cccl,curand,nvtx]==$1" || return
    local toolkit=$2/nvidia/cu13
    ln -sfn lib "$toolkit/lib64" # a wheel cannot hold links, and nvcc and CMake look for these
    ln -sf libcudart.so.13 "$toolkit/lib/libcudart.so"
    echo "$toolkit/bin/nvcc"
}

# Prints the path of an nvcc of CUDA 12.0 or later, or fails and says why. Where a GPU has a driver,
# and no toolkit that knows it, it fetches one.
find_nvcc() {
    local nvcc release driver wheels=$build/cuda-wheels
    nvcc=$(type -P "${CUDACXX:-nvcc}" || type -P "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc") || :
    release=$("$nvcc" --version 2>/dev/null | sed -n 's/.*release \([0-9]*\)\..*/\1/p') || :
    driver=$(nvidia-smi 2>/dev/null | sed -n 's/.*CUDA [A-Z ]*Version: *\([0-9]*\)\..*/\1/p') || :
    ((${release:-0} >= 12)) || nvcc=
    if (($(card) >= 75 && ${driver:-0} >= 13)) &&
        ! [[ $nvcc && $("$nvcc" --list-gpu-code) == *sm_$(card)* ]]; then
        [[ -d $wheels ]] || say "found a GPU and no CUDA toolkit for it, so fetching NVIDIA's compiler" \
            "from PyPI into $wheels (400 MB, under NVIDIA's licence)"
        fetch_nvcc '13.0.*' "$wheels" && return
        say "could not fetch the compiler"
    elif [[ ! $nvcc ]] && (($(card) >= 75)); then
        say "the compiler that this script can fetch needs NVIDIA's driver 580 or later"
    fi
    [[ $nvcc ]] && echo "$nvcc" && return
    say "found no nvcc of CUDA 12.0 or later, so this build is for the CPU only. For the GPU," \
        "install the CUDA toolkit (https://developer.nvidia.com/cuda-downloads), put nvcc on" \
        "the PATH and run this again."
    return 1
}

# Configures the build folder for the GPU that is present, or for $CUDAARCHS. With neither, the
# kernels are compiled for Hopper, which has the most of them. Arguments go to CMake, and win.
configure() {
    local nvcc architectures=native options=(-DWARPNET_CUDA=OFF)
    (($(card) >= 75)) || architectures=90a-real
    mkdir -p "$build"
    if [[ " $* " != *" -DWARPNET_CUDA=OFF "* ]] && nvcc=$(build=$(cd "$build" && pwd) find_nvcc); then
        options=(-DWARPNET_CUDA=ON "-DCMAKE_CUDA_COMPILER=$nvcc"
            "-DCMAKE_CUDA_ARCHITECTURES=${CUDAARCHS:-$architectures}")
        # Given another compiler than before, CMake would forget all other options.
        if grep -s '^CMAKE_CUDA_COMPILER:' "$build/CMakeCache.txt" | grep -qvF "=$nvcc"; then
            rm -rf "$build/CMakeCache.txt" "$build/CMakeFiles"
        fi
    fi
    cmake -S "$root" -B "$build" --log-level=WARNING "${options[@]}" "$@" >&2
}

compile() {
    cmake --build "$build" --parallel "$(cores)" --target "$@" >&2
}
