add_executable(load_table load_table.c)
set_target_properties(load_table PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(load_table PRIVATE warpnet)
