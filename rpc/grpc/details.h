/* Status details: a google.rpc.Status, in base64, among the trailers. */
#pragma once

#define GRPC_DETAILS_HEADER TEXT("grpc-status-details-bin")
#define GRPC_TYPE_URL "type.googleapis.com/"

/* The fields of google.rpc.Status, and of the google.protobuf.Any that each detail is. */
enum { STATUS_CODE = 1, STATUS_MESSAGE, STATUS_DETAILS };
enum { ANY_TYPE_URL = 1, ANY_VALUE };
