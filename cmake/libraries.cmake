# The libraries, each shared and static. Every source is compiled once.
#   warpnet_core  the first six folders of src/, which need only threads and the CUDA runtime
#   warpnet       the core and the toolkit around it
#   warpnet_mpi   warpnet and src/mpi, so that warpnet itself never needs MPI

set(soversion 1) # raise it when a public struct grows

# A folder includes only those before it. scripts/lint reads the order from these two lines.
set(core_folders runtime tensor ops autograd nn optim)
set(toolkit_folders io data model_files engines train)

# The functions below read what a library links from two lists, which grow from one library to the
# next: `dependencies` has it as targets, and `link_words` for an installed archive.
function(add_objects name)
  add_library(${name} OBJECT ${ARGN})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden
                        CUDA_VISIBILITY_PRESET hidden)
  target_include_directories(${name} PRIVATE include src)
  target_link_libraries(${name} PRIVATE ${dependencies})
  # For `omp simd` loops, which need no OpenMP library.
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:C>:-fopenmp-simd>)
  if(WARPNET_HAVE_CUDA)
    target_compile_definitions(${name} PRIVATE WNI_HAVE_CUDA)
  endif()
endfunction()

function(add_folders name)
  set(patterns "")
  foreach(folder ${ARGN})
    list(APPEND patterns src/${folder}/*.c src/${folder}/*.cu)
  endforeach()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER sources EXCLUDE REGEX "/src/engines/none\\.c$")
  if(NOT WARPNET_HAVE_CUDA)
    list(FILTER sources EXCLUDE REGEX "(\\.cu|_cuda\\.c)$")
  endif()
  add_objects(${name} ${sources})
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
  if(NOT APPLE) # whose linker has no version scripts, and no CUDA runtime to hide
    target_link_options(${name}_shared PRIVATE
                        "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")
  endif()
  target_link_libraries(${name} INTERFACE "$<INSTALL_INTERFACE:${link_words}>")
  foreach(target ${name} ${name}_shared)
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE C)
    target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${target} PRIVATE "$<BUILD_INTERFACE:${dependencies}>" PUBLIC m)
  endforeach()
  set(libraries ${libraries} ${name} PARENT_SCOPE)
  set(${name}_link_words ${link_words} PARENT_SCOPE)
endfunction()

# ---- warpnet_core ----

set(libraries "")
find_package(Threads REQUIRED)
set(dependencies Threads::Threads m)
set(link_words -lm -lpthread)
if(WARPNET_HAVE_CUDA)
  list(APPEND dependencies CUDA::cudart_static ${CMAKE_DL_LIBS})
  list(APPEND link_words -L${CUDAToolkit_LIBRARY_DIR} -lcudart_static -ldl -lrt)
  list(JOIN cuda_architectures "," built_for)
  set_source_files_properties(src/runtime/backend_cuda.c PROPERTIES
                              COMPILE_DEFINITIONS WNI_ARCHITECTURES="${built_for}")
endif()

add_folders(warpnet_core_objects ${core_folders})
set(objects $<TARGET_OBJECTS:warpnet_core_objects>)
add_objects(warpnet_no_engines src/engines/none.c)
add_libraries(warpnet_core ${objects} $<TARGET_OBJECTS:warpnet_no_engines>)
if(WARPNET_CORE_ONLY)
  return()
endif()

# ---- warpnet ----

include(${CMAKE_CURRENT_LIST_DIR}/dependencies.cmake)
list(APPEND dependencies ZLIB::ZLIB PkgConfig::JANSSON Iconv::Iconv warpnet_stb)
list(PREPEND link_words ${JANSSON_LDFLAGS} ${Iconv_LIBRARIES} -lz)
set_source_files_properties(src/data/images/stb.c PROPERTIES COMPILE_OPTIONS "${stb_flags}")
if(WARPNET_HAVE_CUDA AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.4)
  # Its switch over jobs is to be one jump, and not a tree of comparisons.
  set_source_files_properties(src/engines/onchip/block.cu PROPERTIES
                              COMPILE_OPTIONS --jump-table-density=50)
endif()
add_folders(warpnet_toolkit_objects ${toolkit_folders})
list(APPEND objects $<TARGET_OBJECTS:warpnet_toolkit_objects>)
add_libraries(warpnet ${objects})

# ---- warpnet_mpi ----

if(WARPNET_MPI)
  find_package(MPI 3.0 COMPONENTS C)
endif()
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
  add_libraries(warpnet_mpi ${objects} $<TARGET_OBJECTS:warpnet_mpi_objects>)
  target_link_libraries(warpnet_mpi PUBLIC MPI::MPI_C)
  target_link_libraries(warpnet_mpi_shared PUBLIC MPI::MPI_C)
endif()
