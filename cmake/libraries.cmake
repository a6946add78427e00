# The libraries. The sources are compiled once, and linked into a shared and a static library.
# warpnet_mpi is the whole of warpnet and src/mpi, so that warpnet itself never needs MPI.

set(soversion 0) # raise it when a public struct grows

find_package(Threads REQUIRED)
find_package(OpenMP COMPONENTS C)
find_package(ZLIB REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(STB REQUIRED IMPORTED_TARGET stb)
if(WARPNET_MPI)
  find_package(MPI 3.0 COMPONENTS C)
endif()

# What the library links: as targets, and for an installed archive as the linker's words.
set(dependencies Threads::Threads ZLIB::ZLIB PkgConfig::JANSSON PkgConfig::STB m)
set(link_words ${JANSSON_LDFLAGS} ${STB_LDFLAGS} -lz -lm -lpthread)
if(OpenMP_C_FOUND)
  list(APPEND dependencies OpenMP::OpenMP_C)
  list(APPEND link_words ${OpenMP_C_LIBRARIES})
else()
  message(STATUS "warpnet: no OpenMP, so the CPU backend uses one thread")
endif()
if(WARPNET_HAVE_CUDA)
  list(APPEND dependencies CUDA::cudart_static ${CMAKE_DL_LIBS})
  list(APPEND link_words -L${CUDAToolkit_LIBRARY_DIR} -lcudart_static -ldl -lrt)
endif()

function(add_objects name)
  add_library(${name} OBJECT ${ARGN})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden
                        CUDA_VISIBILITY_PRESET hidden)
  target_include_directories(${name} PRIVATE include src)
  target_link_libraries(${name} PRIVATE ${dependencies})
  if(NOT OpenMP_C_FOUND)
    target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:C>:-fopenmp-simd -Wno-unknown-pragmas>)
  endif()
  if(WARPNET_HAVE_CUDA)
    string(REPLACE ";" "," architectures "${CMAKE_CUDA_ARCHITECTURES}")
    target_compile_definitions(${name} PRIVATE WNI_HAVE_CUDA
                               $<$<COMPILE_LANGUAGE:C>:WNI_ARCHITECTURES="${architectures}">)
  endif()
endfunction()

# The target NAME is the archive, which this project's programs link, and NAME_shared the shared
# library. Other projects know them as warpnet::NAME_static and warpnet::NAME.
function(add_libraries name)
  add_library(${name} STATIC ${ARGN})
  add_library(${name}_shared SHARED ${ARGN})
  add_library(warpnet::${name}_static ALIAS ${name})
  add_library(warpnet::${name} ALIAS ${name}_shared)
  set_target_properties(${name} PROPERTIES EXPORT_NAME ${name}_static)
  set_target_properties(${name}_shared PROPERTIES EXPORT_NAME ${name} OUTPUT_NAME ${name}
                        VERSION ${soversion}.${PROJECT_VERSION_MINOR}.${PROJECT_VERSION_PATCH}
                        SOVERSION ${soversion})
  target_link_options(${name}_shared PRIVATE
                      "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")
  target_link_libraries(${name} INTERFACE "$<INSTALL_INTERFACE:${link_words}>")
  foreach(target ${name} ${name}_shared)
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE C)
    target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${target} PRIVATE "$<BUILD_INTERFACE:${dependencies}>" PUBLIC m)
  endforeach()
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c src/*.cu)
list(FILTER sources EXCLUDE REGEX "/src/mpi/[^/]*$")
if(NOT WARPNET_HAVE_CUDA)
  list(FILTER sources EXCLUDE REGEX "(\\.cu|_cuda\\.c)$")
endif()
add_objects(warpnet_objects ${sources})
add_libraries(warpnet $<TARGET_OBJECTS:warpnet_objects>)
set(libraries warpnet)

if(WARPNET_MPI AND MPI_C_FOUND)
  if(WARPNET_HAVE_CUDA)
    find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  endif()
  add_objects(warpnet_mpi_objects src/mpi/open.c src/mpi/sync.c src/mpi/sum.c)
  target_link_libraries(warpnet_mpi_objects PRIVATE MPI::MPI_C)
  if(WARPNET_HAVE_CUDA AND NCCL_INCLUDE_DIR)
    target_sources(warpnet_mpi_objects PRIVATE src/mpi/nccl.c src/mpi/faults.cu)
    target_include_directories(warpnet_mpi_objects SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
    target_compile_definitions(warpnet_mpi_objects PRIVATE WNI_HAVE_NCCL)
  elseif(WARPNET_HAVE_CUDA)
    message(STATUS "warpnet: no nccl.h, so MPI carries the GPUs' gradients")
  endif()
  add_libraries(warpnet_mpi $<TARGET_OBJECTS:warpnet_objects> $<TARGET_OBJECTS:warpnet_mpi_objects>)
  target_link_libraries(warpnet_mpi PUBLIC MPI::MPI_C)
  target_link_libraries(warpnet_mpi_shared PUBLIC MPI::MPI_C)
  list(APPEND libraries warpnet_mpi)
endif()
