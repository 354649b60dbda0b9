# Writes the field and enum numbers of proto/fangate/ and proto/inference/ to the C header OUTPUT.
# INPUT is a descriptor set, which PROTOC decodes. The field `op` of RunRequest becomes RunRequest_op.
execute_process(COMMAND ${PROTOC} --decode=google.protobuf.FileDescriptorSet
                        google/protobuf/descriptor.proto
                INPUT_FILE ${INPUT} OUTPUT_VARIABLE decoded RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "protoc cannot decode ${INPUT}")
endif()

# In protoc's text format, each definition's `name` comes first and is indented by its depth. So
# `scope` holds the names that lead to the current definition, starting with its file's.
string(REGEX MATCHALL "\n +(name|number): [^\n]+" lines "${decoded}")
set(scope "")
foreach(line ${lines})
  if(line MATCHES "^\n  ( *)name: \"(.+)\"")
    string(LENGTH "${CMAKE_MATCH_1}" indent)
    math(EXPR depth "${indent} / 2")
    list(SUBLIST scope 0 ${depth} scope)
    list(APPEND scope ${CMAKE_MATCH_2})
  elseif(scope MATCHES "^(fangate|inference)/[^;]+;(.+)")
    string(REPLACE ";" "_" name "${CMAKE_MATCH_2}")
    string(REGEX MATCH "-?[0-9]+" number "${line}")
    string(APPEND constants "    ${name} = ${number},\n")
  endif()
endforeach()

file(WRITE ${OUTPUT} "/* Generated from proto/ by cmake/field_numbers.cmake. */\n"
                     "#pragma once\n\nenum {\n${constants}};\n")
