# What `cmake --install` and `cpack` ship: headers, libraries, a CMake package and pkg-config files.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/warpnet)
install(DIRECTORY include/ TYPE INCLUDE)

# The .pc files find the prefix from their own place, so an installed tree can be moved.
file(RELATIVE_PATH pc_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(name ${libraries})
  install(TARGETS ${name} ${name}_shared EXPORT ${name}
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${name} NAMESPACE warpnet:: FILE ${name}.targets.cmake DESTINATION ${package_dir})
  list(JOIN ${name}_link_words " " pc_private)
  configure_file(cmake/warpnet.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

write_basic_package_version_file(warpnet-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/warpnet-config.cmake ${PROJECT_BINARY_DIR}/warpnet-config-version.cmake
        DESTINATION ${package_dir})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The warpnet maintainers")
set(CPACK_PACKAGE_DESCRIPTION "Built for the CPU only.")
if(WARPNET_HAVE_CUDA)
  set(CPACK_PACKAGE_DESCRIPTION "Built for the CPU, and for the CUDA architectures ${built_for}.")
endif()
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_PACKAGE_NAME libwarpnet-dev)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libjansson-dev, zlib1g-dev") # for the archives
include(CPack)
