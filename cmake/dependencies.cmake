find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(openssl REQUIRED IMPORTED_TARGET openssl>=3.0)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-0.1)
pkg_check_modules(rpc_libraries REQUIRED IMPORTED_TARGET
                  libevent_core libnghttp2>=1.50 libcares zlib)
# The engine loads these libraries on first use, so the build needs only their headers.
pkg_check_modules(engine_headers REQUIRED hwloc>=2 openblas clblast)

# Debian 12 has no libllhttp; there, node-llhttp installs the C sources.
pkg_check_modules(system_llhttp QUIET IMPORTED_TARGET libllhttp>=9)
if(system_llhttp_FOUND)
  add_library(llhttp INTERFACE)
  target_link_libraries(llhttp INTERFACE PkgConfig::system_llhttp)
else()
  find_path(LLHTTP_SOURCES llhttp.c PATHS /usr/share/llhttp REQUIRED)
  find_path(LLHTTP_HEADERS llhttp.h PATHS /usr/share/include/llhttp REQUIRED)
  add_library(llhttp STATIC ${LLHTTP_SOURCES}/llhttp.c ${LLHTTP_SOURCES}/api.c
                            ${LLHTTP_SOURCES}/http.c)
  target_include_directories(llhttp SYSTEM PUBLIC ${LLHTTP_HEADERS})
  target_compile_definitions(llhttp PUBLIC LLHTTP_STRICT_MODE=1)
endif()

# Distributions backport these setters, so nghttp2's version says nothing about them.
include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::rpc_libraries)
foreach(setter stream_reset_rate_limit glitch_rate_limit max_continuations)
  string(TOUPPER HAVE_NGHTTP2_${setter} flag)
  check_symbol_exists(nghttp2_option_set_${setter} nghttp2/nghttp2.h ${flag})
  if(${flag})
    add_compile_definitions(${flag})
  endif()
endforeach()
