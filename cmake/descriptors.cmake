# Embeds the descriptors of the gateway's own services, and of the types that an Any often holds.
find_program(PROTOC protoc REQUIRED)

# Reflection's v1alpha is v1 in another package.
set(generated_protos ${PROJECT_BINARY_DIR}/proto)
set(reflection_v1 ${PROJECT_SOURCE_DIR}/proto/grpc/reflection/v1/reflection.proto)
set(reflection_v1alpha grpc/reflection/v1alpha/reflection.proto)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${reflection_v1})
file(READ ${reflection_v1} reflection)
string(REPLACE "package grpc.reflection.v1" "package grpc.reflection.v1alpha"
               reflection "${reflection}")
file(CONFIGURE OUTPUT ${generated_protos}/${reflection_v1alpha} CONTENT "${reflection}" @ONLY)

# protoset(OUTPUT FOLDER FILE...) compiles FOLDER's .proto files and FILE... to a descriptor set.
function(protoset output folder)
  file(GLOB_RECURSE own_files CONFIGURE_DEPENDS ${folder}/*.proto)
  add_custom_command(OUTPUT ${output} DEPENDS ${own_files}
                     COMMAND ${PROTOC} -I${folder} -I${generated_protos} --include_imports
                             -o${output} ${own_files} ${ARGN})
endfunction()

set(builtin ${PROJECT_BINARY_DIR}/builtin)
list(APPEND well_known any duration empty field_mask struct timestamp wrappers)
list(TRANSFORM well_known REPLACE ".+" "google/protobuf/\\0.proto")
protoset(${builtin}.protoset ${PROJECT_SOURCE_DIR}/proto ${well_known} ${reflection_v1alpha})
embed(builtin_protoset ${builtin}.protoset)

# Generates generated/field_numbers.h before rpc/, or any target that links it, is compiled.
set(numbers_header ${PROJECT_BINARY_DIR}/include/generated/field_numbers.h)
set(numbers_script ${PROJECT_SOURCE_DIR}/cmake/field_numbers.cmake)
add_custom_command(OUTPUT ${numbers_header} DEPENDS ${builtin}.protoset ${numbers_script}
                   COMMAND ${CMAKE_COMMAND} -DPROTOC=${PROTOC} -DINPUT=${builtin}.protoset
                           -DOUTPUT=${numbers_header} -P ${numbers_script})
add_custom_target(field_numbers DEPENDS ${numbers_header})
add_dependencies(rpc field_numbers)
target_include_directories(rpc PUBLIC ${PROJECT_BINARY_DIR}/include)
