# Whole programs, which see the public headers only. The tests in ../commands run them.
file(GLOB programs CONFIGURE_DEPENDS *.c)
foreach(program ${programs})
  get_filename_component(name ${program} NAME_WE)
  add_executable(${name} ${program})
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(${name} PRIVATE example_support)
endforeach()

# Only the parsers are compiled again with libFuzzer's counters, which would slow the other tests.
if(WARPNET_SANITIZE AND CMAKE_C_COMPILER_ID STREQUAL "Clang")
  set(src ${PROJECT_SOURCE_DIR}/src)
  file(GLOB_RECURSE parsers CONFIGURE_DEPENDS ${src}/io/*.c ${src}/train/readers/*.c)
  add_executable(fuzz fuzz/fuzz.c ${parsers} ${src}/nn/load.c ${src}/nn/preprocessing.c
                 ${src}/train/checkpoint.c)
  target_include_directories(fuzz PRIVATE ${src})
  target_compile_options(fuzz PRIVATE -fsanitize=fuzzer)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz PRIVATE warpnet ${dependencies})
endif()
