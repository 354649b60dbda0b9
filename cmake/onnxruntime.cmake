# Finds ONNX Runtime. The engine loads it on first use, so the build needs only its header and the
# name of its library. Without it, engine/models/no_runtime.c tells users what to install.
set(FANGATE_ONNXRUNTIME "" CACHE STRING "A folder with ONNX Runtime, `none`, or empty for the system's")

unset(onnx_headers CACHE)
unset(onnx_library CACHE)
if(FANGATE_ONNXRUNTIME)
  set(only_there PATHS ${FANGATE_ONNXRUNTIME}/include ${FANGATE_ONNXRUNTIME}/lib
                       ${FANGATE_ONNXRUNTIME}/lib64 NO_DEFAULT_PATH)
endif()
if(NOT FANGATE_ONNXRUNTIME STREQUAL none)
  find_path(onnx_headers onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session
            ${only_there})
  find_library(onnx_library onnxruntime ${only_there})
endif()

set(private_libraries ${PROJECT_BINARY_DIR}/lib)
file(REMOVE_RECURSE ${private_libraries})
if(NOT onnx_headers OR NOT onnx_library)
  if(FANGATE_ONNXRUNTIME AND NOT FANGATE_ONNXRUNTIME STREQUAL none)
    message(FATAL_ERROR "${FANGATE_ONNXRUNTIME} must have onnxruntime_c_api.h under include/, "
                        "and libonnxruntime.so in lib/")
  endif()
  set(unbuilt_sources "/engine/models/onnx/")
  return()
endif()

execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${onnx_library} OUTPUT_VARIABLE elf_headers)
string(REGEX MATCH "SONAME +([^\n]+)" soname "${elf_headers}")
set(soname ${CMAKE_MATCH_1})
string(REPLACE ".so." "" onnx_package ${soname})

# A runtime from a folder may need a newer libstdc++ than the system's, and a process can load only
# one. DT_RPATH makes OpenCL and the sanitizers use that one too, whichever of them loads first.
# deploy/install copies these libraries to lib/fangate/.
if(FANGATE_ONNXRUNTIME)
  set(onnx_package "onnxruntime-cpp from conda-forge, and set LD_LIBRARY_PATH to its lib/")
  get_filename_component(onnx_folder ${onnx_library} DIRECTORY)
  file(MAKE_DIRECTORY ${private_libraries}/fangate)
  foreach(name ${soname} libstdc++.so.6 libgcc_s.so.1)
    if(EXISTS ${onnx_folder}/${name})
      file(CREATE_LINK ${onnx_folder}/${name} ${private_libraries}/fangate/${name} SYMBOLIC)
    endif()
  endforeach()
  set(onnx_link_options "LINKER:--disable-new-dtags")
  set(onnx_rpath "$ORIGIN/lib/fangate;$ORIGIN/../lib/fangate")
endif()
set(onnx_definitions ONNXRUNTIME_SONAME="${soname}" ONNXRUNTIME_PACKAGE="${onnx_package}")
