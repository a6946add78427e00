# The shared library holds all of the core, so this does not link if any of it needs the toolkit.
add_executable(core_alone train.c)
set_target_properties(core_alone PROPERTIES LINKER_LANGUAGE C)
target_include_directories(core_alone PRIVATE ..)
target_link_libraries(core_alone PRIVATE warpnet::warpnet_core)
foreach(device cpu cuda)
  add_test(NAME core_alone.${device} COMMAND core_alone ${device})
  set_tests_properties(core_alone.${device} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
