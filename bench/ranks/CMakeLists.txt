add_executable(bench_ranks break_even.c)
set_target_properties(bench_ranks PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(bench_ranks PRIVATE warpnet)
