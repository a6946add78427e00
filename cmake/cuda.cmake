# Finds nvcc, enables CUDA and chooses the GPUs to build for. Sets WARPNET_HAVE_CUDA, and with it
# `cuda_architectures` and nvcc's flags for them, `architecture_flags`.
include(${CMAKE_CURRENT_LIST_DIR}/architectures.cmake)

set(WARPNET_HAVE_CUDA OFF)
if(NOT WARPNET_CUDA)
  return()
endif()

set(or_the_cpu "or build for the CPU only, with -DWARPNET_CUDA=OFF.")
if(CMAKE_CUDA_COMPILER)
  set(nvcc ${CMAKE_CUDA_COMPILER})
elseif(NOT "$ENV{CUDACXX}" STREQUAL "")
  separate_arguments(nvcc NATIVE_COMMAND "$ENV{CUDACXX}")
else()
  unset(nvcc)
  find_program(nvcc nvcc PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin NO_CACHE)
  if(NOT nvcc)
    message(STATUS "warpnet: no nvcc, so this build is for the CPU only. For the GPU, install the "
                   "CUDA toolkit (12.0 or later), put nvcc on the PATH and build in a fresh folder.")
    return()
  endif()
  set(CMAKE_CUDA_COMPILER ${nvcc} CACHE FILEPATH "CUDA compiler" FORCE)
endif()

execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE said)
string(REGEX MATCH "release ([0-9]+\\.[0-9]+)" said "${said}")
set(release "${CMAKE_MATCH_1}")
if(NOT said OR release VERSION_LESS 12.0)
  message(FATAL_ERROR "warpnet: ${nvcc} is not the nvcc of CUDA 12.0 or later. Name one that is "
                      "with -DCMAKE_CUDA_COMPILER, ${or_the_cpu}")
endif()

# Each nvcc refuses the host compilers that are newer than itself. Unless the user has named one,
# this tries the default and then older ones that stand beside it.
function(choose_host_compiler)
  set(named "${CMAKE_CUDA_HOST_COMPILER}")
  if(NOT "$ENV{CUDAHOSTCXX}" STREQUAL "")
    set(named "$ENV{CUDAHOSTCXX}")
  endif()
  separate_arguments(flags NATIVE_COMMAND "${CMAKE_CUDA_FLAGS} $ENV{CUDAFLAGS}")
  set(empty ${PROJECT_BINARY_DIR}/CMakeFiles/empty.cu)
  file(WRITE ${empty} "")
  if(named)
    list(APPEND flags -ccbin ${named})
  endif()
  execute_process(COMMAND ${nvcc} ${flags} -E ${empty} RESULT_VARIABLE failed OUTPUT_QUIET
                  ERROR_VARIABLE complaint)
  foreach(version RANGE 20 9 -1)
    if(failed AND NOT named)
      unset(older)
      find_program(older g++-${version} NO_CACHE)
      execute_process(COMMAND ${nvcc} ${flags} -ccbin ${older} -E ${empty} RESULT_VARIABLE failed
                      OUTPUT_QUIET ERROR_QUIET)
      if(NOT failed)
        message(NOTICE "warpnet: nvcc refuses the default host compiler, so it gets ${older}")
        set(CMAKE_CUDA_HOST_COMPILER ${older} CACHE FILEPATH "nvcc's host compiler" FORCE)
      endif()
    endif()
  endforeach()
  if(failed)
    message(FATAL_ERROR "warpnet: nvcc cannot use the host compiler. It says:\n${complaint}"
                        "Install a g++ that it supports and name it with "
                        "-DCMAKE_CUDA_HOST_COMPILER, install a newer toolkit, ${or_the_cpu}")
  endif()
endfunction()

# A parent project that enables CUDA has chosen architectures for its own kernels, or has got
# nvcc's default, which is the oldest. Those are not for warpnet.
set(asked "${WARPNET_CUDA_ARCHITECTURES}")
if(NOT CMAKE_CUDA_COMPILER_LOADED)
  if(NOT asked)
    set(asked "${CMAKE_CUDA_ARCHITECTURES}")
  endif()
  if(NOT asked)
    set(asked "$ENV{CUDAARCHS}")
  endif()
  if(NOT EXISTS ${CMAKE_PLATFORM_INFO_DIR}/CMakeCUDACompiler.cmake)
    choose_host_compiler()
  endif()
endif()

execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known)
string(REGEX MATCHALL "[0-9]+" known "${known}")
choose_architectures(cuda_architectures "${asked}" "${known}")
if(release VERSION_LESS 12.3 AND cuda_architectures MATCHES 90a)
  message(NOTICE "warpnet: Hopper's own kernels need CUDA 12.3, so an H100 gets the portable ones")
  list(TRANSFORM cuda_architectures REPLACE 90a 90)
  list(REMOVE_DUPLICATES cuda_architectures)
endif()
gencode_flags(architecture_flags "${cuda_architectures}")
message(STATUS "warpnet: building for ${cuda_architectures}; see WARPNET_CUDA_ARCHITECTURES")

set(CMAKE_CUDA_ARCHITECTURES OFF) # CMake before 3.25 cannot spell 90a, so nvcc is told directly
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY None) # CUDA::cudart_static is linked by name
find_package(CUDAToolkit REQUIRED)
set(WARPNET_HAVE_CUDA ON)
