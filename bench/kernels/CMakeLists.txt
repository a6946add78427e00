# bench_kernels times warpnet's kernels against the vendors'. A rival is queued as a kernel like
# any other, which takes the library's internal headers.
file(GLOB rows CONFIGURE_DEPENDS *.c *.cu)
if(NOT WARPNET_HAVE_CUDA)
  list(FILTER rows EXCLUDE REGEX "(\\.cu|_cuda\\.c)$")
endif()

add_executable(bench_kernels ${rows})
target_include_directories(bench_kernels PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(bench_kernels PRIVATE warpnet ${CMAKE_DL_LIBS})
if(WARPNET_HAVE_CUDA)
  target_compile_definitions(bench_kernels PRIVATE WNI_HAVE_CUDA)
  target_link_libraries(bench_kernels PRIVATE CUDA::cudart_static CUDA::cublas)
endif()
