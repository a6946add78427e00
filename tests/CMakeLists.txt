add_subdirectory(core)
if(WARPNET_CORE_ONLY)
  return()
endif()

# All C suites are one program: warpnet_tests DEVICE [SUITE...]. Each test_NAME file is a suite.
pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(NOT CMOCKA_FOUND)
  message(STATUS "warpnet: no cmocka, so the tests are not built")
  return()
endif()

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.c *.cu)
list(FILTER test_sources EXCLUDE REGEX "/tests/(core|programs|mpi|install)/")
if(NOT WARPNET_HAVE_CUDA)
  list(FILTER test_sources EXCLUDE REGEX "\\.cu$")
endif()
if(APPLE) # whose linker has no --wrap
  list(FILTER test_sources EXCLUDE REGEX "/test_faults\\.c$")
endif()

set_source_files_properties(support/stb.c PROPERTIES COMPILE_OPTIONS "${stb_flags};-O0")
add_executable(warpnet_tests ${test_sources})
set_target_properties(warpnet_tests PROPERTIES LINKER_LANGUAGE C)
target_include_directories(warpnet_tests PRIVATE . ../src)
target_link_libraries(warpnet_tests PRIVATE warpnet PkgConfig::CMOCKA ZLIB::ZLIB Threads::Threads)
target_link_libraries(warpnet_tests PRIVATE PkgConfig::JANSSON Iconv::Iconv warpnet_stb)
if(NOT APPLE) # for runtime/test_faults.c, which makes allocations fail
  target_link_options(warpnet_tests PRIVATE
                      "LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup,--wrap=free")
endif()
target_compile_definitions(warpnet_tests PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
if(WARPNET_HAVE_CUDA)
  target_compile_definitions(warpnet_tests PRIVATE WNI_HAVE_CUDA)
  target_link_libraries(warpnet_tests PRIVATE CUDA::cudart_static)
  set_source_files_properties(runtime/test_device.c PROPERTIES
                              COMPILE_DEFINITIONS WNI_ARCHITECTURES="${built_for}")
  target_compile_definitions(warpnet_tests PRIVATE CURAND_LIBRARY="${CUDA_curand_LIBRARY}")
endif()

foreach(source ${test_sources})
  if(source MATCHES "/test_([a-z0-9_]+)\\.cu?$")
    foreach(device cpu cuda)
      add_test(NAME ${CMAKE_MATCH_1}.${device} COMMAND warpnet_tests ${device} ${CMAKE_MATCH_1})
      set_tests_properties(${CMAKE_MATCH_1}.${device} PROPERTIES SKIP_RETURN_CODE 77)
    endforeach()
  endif()
endforeach()

if(WARPNET_HAVE_CUDA) # a program apart, since it mocks the CUDA runtime
  add_executable(start_tests core/test_start.c support/main.c support/support.c)
  set_target_properties(start_tests PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(start_tests PRIVATE . ../src)
  target_compile_definitions(start_tests PRIVATE FIXTURES="" WNI_ARCHITECTURES="${built_for}")
  target_link_libraries(start_tests PRIVATE warpnet_core PkgConfig::CMOCKA CUDA::cudart_static)
  foreach(mock DriverGetVersion GetDeviceCount GetDeviceProperties GetDeviceProperties_v2 SetDevice
               FuncGetAttributes)
    target_link_options(start_tests PRIVATE LINKER:--wrap=cuda${mock})
  endforeach()
  add_test(NAME start COMMAND start_tests cpu)
endif()

if(TARGET gpu_tour)
  foreach(device cpu cuda)
    add_test(NAME gpu_tour.${device}
             COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/examples/gpu_tour.sh $<TARGET_FILE:gpu_tour> ${device})
    set_tests_properties(gpu_tour.${device} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endif()

if(WARPNET_EXAMPLES)
  add_subdirectory(docs)
  add_subdirectory(programs)
  add_subdirectory(commands)
endif()
if(TARGET warpnet_mpi)
  add_subdirectory(mpi)
endif()
