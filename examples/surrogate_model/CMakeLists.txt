# ../surrogate.cu includes an exported model, landing.h, which this program trains during the build.
if(NOT TARGET surrogate)
  return()
endif()
add_executable(surrogate_model train.c)
set_target_properties(surrogate_model PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(surrogate_model PRIVATE warpnet)
if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  set_target_properties(surrogate PROPERTIES EXCLUDE_FROM_ALL ON) # the trainer cannot run here
endif()
add_custom_command(OUTPUT landing.h COMMAND surrogate_model landing.h DEPENDS surrogate_model)
add_custom_target(surrogate_header DEPENDS landing.h)
add_dependencies(surrogate surrogate_header)
target_include_directories(surrogate PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
