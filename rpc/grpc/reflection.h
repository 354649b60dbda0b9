/* The paths and field numbers of gRPC server reflection. v1 and v1alpha differ only in path. */
#pragma once

#define REFLECTION_PREFIX "/grpc.reflection."
#define REFLECTION_V1 REFLECTION_PREFIX "v1.ServerReflection/ServerReflectionInfo"
#define REFLECTION_V1ALPHA REFLECTION_PREFIX "v1alpha.ServerReflection/ServerReflectionInfo"

/* The fields of ServerReflectionRequest. */
enum reflection_request_field {
    REFLECTION_HOST = 1,
    REFLECTION_FILE_BY_FILENAME = 3,
    REFLECTION_FILE_CONTAINING_SYMBOL,
    REFLECTION_FILE_CONTAINING_EXTENSION,
    REFLECTION_ALL_EXTENSION_NUMBERS_OF_TYPE,
    REFLECTION_LIST_SERVICES,
};

/* The fields of ServerReflectionResponse. */
enum reflection_response_field {
    REFLECTION_VALID_HOST = 1,
    REFLECTION_ORIGINAL_REQUEST,
    REFLECTION_FILE_DESCRIPTOR_RESPONSE = 4,
    REFLECTION_ALL_EXTENSION_NUMBERS_RESPONSE,
    REFLECTION_LIST_SERVICES_RESPONSE,
    REFLECTION_ERROR_RESPONSE,
};

/* The fields of the messages nested in a request or a response. */
enum { REFLECTION_FILE_DESCRIPTOR_PROTO = 1 }; /* FileDescriptorResponse */
enum { REFLECTION_SERVICE = 1 };               /* ListServiceResponse */
enum { REFLECTION_SERVICE_NAME = 1 };          /* ServiceResponse */
enum { EXTENSION_TYPE = 1, EXTENSION_NUMBER }; /* ExtensionRequest, ExtensionNumberResponse */
enum { ERROR_CODE = 1, ERROR_MESSAGE };        /* ErrorResponse */
