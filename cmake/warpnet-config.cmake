# find_package(warpnet) gives warpnet::warpnet and warpnet::warpnet_core, each also with _static.
# COMPONENTS mpi adds warpnet::warpnet_mpi and warpnet::warpnet_mpi_static.
include(CMakeFindDependencyMacro)
include(${CMAKE_CURRENT_LIST_DIR}/warpnet_core.targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/warpnet.targets.cmake OPTIONAL) # WARPNET_CORE_ONLY has none

foreach(warpnet_part ${warpnet_FIND_COMPONENTS})
  if(warpnet_part STREQUAL mpi AND EXISTS ${CMAKE_CURRENT_LIST_DIR}/warpnet_mpi.targets.cmake)
    find_dependency(MPI COMPONENTS C)
    include(${CMAKE_CURRENT_LIST_DIR}/warpnet_mpi.targets.cmake)
    set(warpnet_mpi_FOUND TRUE)
  elseif(warpnet_FIND_REQUIRED_${warpnet_part})
    set(warpnet_FOUND FALSE)
    set(warpnet_NOT_FOUND_MESSAGE "this warpnet was built without the component ${warpnet_part}")
  endif()
endforeach()
