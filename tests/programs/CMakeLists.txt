# Whole programs, which see the public headers only. The tests in ../commands run them.
file(GLOB programs CONFIGURE_DEPENDS *.c)
foreach(program ${programs})
  get_filename_component(name ${program} NAME_WE)
  add_executable(${name} ${program})
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(${name} PRIVATE example_support)
endforeach()
