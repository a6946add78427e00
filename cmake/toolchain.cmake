# Languages, warnings and sanitizers for every target of the project. Sets WARPNET_HAVE_CUDA.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_POSIX_C_SOURCE=200809L>)
# Neither -fno flag changes a result; they let the compiler vectorise sqrtf and comparisons.
set(c_flags -Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -fno-math-errno -fno-trapping-math)
if(CMAKE_C_COMPILER_ID MATCHES "Clang")
  list(APPEND c_flags -Wno-pass-failed) # to it, an `omp simd` loop that calls libm is worth a warning
endif()
# Without exceptions and guarded statics, plain cc links the kernels with no C++ library.
set(cuda_flags -Xcompiler=-Wall,-Wextra,-fno-exceptions,-fno-threadsafe-statics)

set(WARPNET_HAVE_CUDA OFF)
if(WARPNET_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
      set(CMAKE_CUDA_ARCHITECTURES "75-real;80;90a-real" CACHE STRING "GPUs to build for")
    endif()
    set(CMAKE_CUDA_STANDARD 17)
    set(CMAKE_CUDA_RUNTIME_LIBRARY None) # CUDA::cudart_static is linked by name
    enable_language(CUDA)
    find_package(CUDAToolkit 12.3 REQUIRED)
    set(WARPNET_HAVE_CUDA ON)
  else()
    message(STATUS "warpnet: no nvcc, so this build is for the CPU only. For the GPU, install the "
                   "CUDA toolkit (12.3 or later), put nvcc on the PATH and build in a fresh folder.")
  endif()
endif()

if(WARPNET_WERROR)
  list(APPEND c_flags -Werror)
  list(APPEND cuda_flags -Werror=all-warnings -Xcompiler=-Werror)
endif()
if(WARPNET_SANITIZE)
  list(APPEND c_flags -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g)
  add_link_options(-fsanitize=address -fsanitize=undefined)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_flags}>" "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
