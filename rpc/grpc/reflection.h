/* The paths and field numbers of gRPC server reflection. v1 and v1alpha differ only in path. */
#pragma once

#define REFLECTION_PREFIX "/grpc.reflection."
#define REFLECTION_V1 REFLECTION_PREFIX "v1.ServerReflection/ServerReflectionInfo"
#define REFLECTION_V1ALPHA REFLECTION_PREFIX "v1alpha.ServerReflection/ServerReflectionInfo"

/* The fields of ServerReflectionRequest. */
enum reflection_question {
    ASK_HOST = 1,
    ASK_FILE_BY_NAME = 3,
    ASK_FILE_OF_SYMBOL,
    ASK_FILE_OF_EXTENSION,
    ASK_EXTENSION_NUMBERS,
    ASK_SERVICES,
};

/* The fields of ServerReflectionResponse. */
enum reflection_answer {
    ANSWER_HOST = 1,
    ANSWER_QUESTION,
    ANSWER_FILES = 4,
    ANSWER_EXTENSION_NUMBERS,
    ANSWER_SERVICES,
    ANSWER_ERROR,
};

/* The fields of the messages nested in a request or a response. */
enum { FILES_FILE = 1 };                       /* FileDescriptorResponse */
enum { SERVICES_SERVICE = 1 };                 /* ListServiceResponse */
enum { SERVICE_NAME = 1 };                     /* ServiceResponse */
enum { EXTENSION_TYPE = 1, EXTENSION_NUMBER }; /* ExtensionRequest, ExtensionNumberResponse */
enum { ERROR_CODE = 1, ERROR_MESSAGE };        /* ErrorResponse */
