# Embeds the descriptors of the gateway's own services, and of the types that an Any often holds.
find_program(PROTOC protoc REQUIRED)
find_path(GRPC_PROTOS grpc/reflection/v1/reflection.proto
          PATHS /usr/share/grpc-proto /usr/local/share/grpc-proto REQUIRED)

# protoset(OUTPUT IMPORT_FOLDER FILE...)
function(protoset output folder)
  file(GLOB_RECURSE own_files CONFIGURE_DEPENDS ${folder}/*.proto)
  add_custom_command(OUTPUT ${output} DEPENDS ${own_files}
                     COMMAND ${PROTOC} -I${folder} -I${GRPC_PROTOS} --include_imports
                             -o${output} ${own_files} ${ARGN})
endfunction()

set(builtin ${PROJECT_BINARY_DIR}/builtin)
list(APPEND well_known any duration empty field_mask struct timestamp wrappers)
list(TRANSFORM well_known REPLACE ".+" "google/protobuf/\\0.proto")
protoset(${builtin}.protoset ${PROJECT_SOURCE_DIR}/proto ${well_known} grpc/health/v1/health.proto
         grpc/reflection/v1/reflection.proto grpc/reflection/v1alpha/reflection.proto)
embed(builtin_protoset ${builtin}.protoset)
