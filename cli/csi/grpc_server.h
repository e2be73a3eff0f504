/*
 * Serves unary gRPC calls on a listening socket. One thread moves the bytes of
 * all connections, and each call runs on a thread of a pool.
 */
#pragma once

#include "cli/csi/grpc_connection.h"

struct grpc_server;

/* Borrows service, and listener, which is non-blocking. Starts threads. */
struct grpc_server *grpc_server_start(int listener,
				      const struct grpc_service *service,
				      GError **error);

/*
 * Stops accepting, and returns once the calls that have begun are answered.
 * Clients that connect meanwhile wait for whoever serves the listener next.
 */
void grpc_server_stop(struct grpc_server *server);
