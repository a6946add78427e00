# What the toolkit needs beyond the core: zlib, Jansson, iconv and stb's headers.
find_package(ZLIB)
find_package(Iconv) # part of the C library on Linux
find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(JANSSON IMPORTED_TARGET jansson)
endif()
find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb DOC "The folder that has stb_image.h")

set(missing "")
if(NOT ZLIB_FOUND)
  string(APPEND missing "  zlib: the package zlib1g-dev, zlib-devel or zlib\n")
endif()
if(NOT Iconv_FOUND)
  string(APPEND missing "  iconv: the package libiconv\n")
endif()
if(NOT JANSSON_FOUND)
  string(APPEND missing "  Jansson: the package libjansson-dev, jansson-devel or jansson, and pkg-config\n")
endif()
if(NOT STB_INCLUDE_DIR)
  string(APPEND missing "  stb_image.h: the package libstb-dev, stb-devel or stb; or clone\n"
                        "    https://github.com/nothings/stb and give -DSTB_INCLUDE_DIR=<the clone>\n")
endif()
if(missing)
  message(FATAL_ERROR "warpnet needs these, and did not find them:\n${missing}"
                      "With -DWARPNET_CORE_ONLY=ON, the core builds without them.")
endif()

# For the files that compile stb, whose warnings and wrapping shifts are not ours to mend.
set(stb_flags -w -O2 -fno-sanitize=undefined)
add_library(warpnet_stb INTERFACE)
target_include_directories(warpnet_stb SYSTEM INTERFACE ${STB_INCLUDE_DIR})
