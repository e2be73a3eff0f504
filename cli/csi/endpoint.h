/* A socket file on which the driver answers kubelet. */
#pragma once

#include "cli/csi/grpc_server.h"

struct endpoint;

/*
 * Listens at path, in place of any other driver. Only root can connect, and
 * clients wait until endpoint_serve().
 */
struct endpoint *endpoint_open(const char *path, GError **error);

/* Borrows service. */
bool endpoint_serve(struct endpoint *endpoint,
		    const struct grpc_service *service, GError **error);

/* Answers the calls that have begun. Leaves the file for a successor. */
void endpoint_close(struct endpoint *endpoint);
