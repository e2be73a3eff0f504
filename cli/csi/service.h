/* The calls that kubelet makes: CSI's Identity and Node, and Registration. */
#pragma once

#include "cli/csi/grpc_connection.h"
#include "cli/csi/volume_table.h"

struct service {
	const struct driver_settings *settings;
	struct volume_table *volumes;
	const char *socket; /* the path at which kubelet finds CSI */

	_Atomic uint64_t calls;
	_Atomic uint64_t failed_calls;
};

/* Borrows service. */
struct grpc_service service_describe(struct service *service);
