# Each NAME.c or NAME.cu here is one program, examples/NAME in the build folder. A folder with a
# CMakeLists.txt builds its own.
file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(example_support STATIC ${support})
target_include_directories(example_support PUBLIC .)
target_link_libraries(example_support PUBLIC warpnet PkgConfig::JANSSON Iconv::Iconv warpnet_stb)

file(GLOB programs CONFIGURE_DEPENDS *.c *.cu)
if(NOT WARPNET_HAVE_CUDA)
  list(FILTER programs EXCLUDE REGEX "\\.cu$")
endif()
foreach(program ${programs})
  get_filename_component(name ${program} NAME_WE)
  add_executable(${name} ${program})
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(${name} PRIVATE example_support)
endforeach()

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list ${lists})
  get_filename_component(name ${list} DIRECTORY)
  get_filename_component(name ${name} NAME)
  add_subdirectory(${name} ${name}.build) # leaves the name free for the program
endforeach()

# The same program for mpirun: only the line of cli.c that opens the context differs.
if(TARGET warpnet_mpi)
  add_executable(mlp_mnist_mpi mlp_mnist.c ${support})
  set_target_properties(mlp_mnist_mpi PROPERTIES LINKER_LANGUAGE C)
  target_compile_definitions(mlp_mnist_mpi PRIVATE WITH_MPI)
  target_link_libraries(mlp_mnist_mpi PRIVATE warpnet_mpi PkgConfig::JANSSON Iconv::Iconv warpnet_stb)
endif()
