/* gRPC's rich error details: a trailer that holds a google.rpc.Status in base64. */
#pragma once

#define GRPC_DETAILS_HEADER TEXT("grpc-status-details-bin")
#define GRPC_TYPE_URL "type.googleapis.com/"

/* The field numbers of google.rpc.Status. Each detail is a google.protobuf.Any. */
enum { STATUS_CODE = 1, STATUS_MESSAGE, STATUS_DETAILS };
