/* The path prefix, field numbers and enum values of the grpc.health.v1 service. */
#pragma once

#define HEALTH_PREFIX "/grpc.health.v1.Health/"

enum { HEALTH_REQUEST_SERVICE = 1, HEALTH_RESPONSE_STATUS = 1 };
enum serving { HEALTH_SERVING = 1, HEALTH_NOT_SERVING, HEALTH_SERVICE_UNKNOWN };
