# Languages, warnings and sanitizers for every target of the project.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_POSIX_C_SOURCE=200809L>)
if(APPLE) # where asking for POSIX hides all else
  add_compile_definitions(_DARWIN_C_SOURCE)
endif()
# Neither -fno flag changes a result; they let the compiler vectorise sqrtf and comparisons.
set(c_flags -Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -fno-math-errno -fno-trapping-math)
if(CMAKE_C_COMPILER_ID MATCHES "Clang")
  list(APPEND c_flags -Wno-pass-failed) # to it, an `omp simd` loop that calls libm is worth a warning
endif()
# Without exceptions and guarded statics, plain cc links the kernels with no C++ library.
set(cuda_flags -Xcompiler=-Wall,-Wextra,-fno-exceptions,-fno-threadsafe-statics)

include(${CMAKE_CURRENT_LIST_DIR}/cuda.cmake)
list(APPEND cuda_flags ${architecture_flags})
# A kernel that is compiled out for an architecture leaves its helpers unused there.
if(NOT "${cuda_architectures}" MATCHES "^(8.-virtual|90a-real)$")
  list(APPEND cuda_flags --diag-suppress=177,550)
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
