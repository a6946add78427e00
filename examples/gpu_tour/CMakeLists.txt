# A lesson is NAME.c, with its CPU steps and its table, and NAME.cu, with its kernels.
file(GLOB tour_sources CONFIGURE_DEPENDS *.c *.cu harness/*.c)
if(NOT WARPNET_HAVE_CUDA)
  list(FILTER tour_sources EXCLUDE REGEX "(\\.cu|_cuda\\.c)$")
endif()

add_executable(gpu_tour ${tour_sources})
set_target_properties(gpu_tour PROPERTIES LINKER_LANGUAGE C
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/..)
target_link_libraries(gpu_tour PRIVATE example_support)
find_package(OpenMP COMPONENTS C)
if(OpenMP_C_FOUND)
  target_link_libraries(gpu_tour PRIVATE OpenMP::OpenMP_C)
else()
  target_compile_options(gpu_tour PRIVATE $<$<COMPILE_LANGUAGE:C>:-Wno-unknown-pragmas>)
endif()
if(WARPNET_HAVE_CUDA)
  target_compile_definitions(gpu_tour PRIVATE TOUR_HAVE_CUDA)
  # This kind of default stream can be captured, which is how the harness learns each step's grid.
  target_compile_options(gpu_tour PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--default-stream=per-thread>)
  target_link_libraries(gpu_tour PRIVATE CUDA::cudart_static)
endif()
