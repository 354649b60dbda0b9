/* Status details: a google.rpc.Status, in base64, among the trailers. */
#pragma once

#define GRPC_DETAILS_HEADER TEXT("grpc-status-details-bin")
#define GRPC_TYPE_URL "type.googleapis.com/"

/* The fields of google.rpc.Status, whose details are each a google.protobuf.Any. */
enum { STATUS_CODE = 1, STATUS_MESSAGE, STATUS_DETAILS };
