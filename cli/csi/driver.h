/* The driver's life: taking over, serving, giving way and stopping. */
#pragma once

#include "cli/csi/settings.h"

/*
 * Runs until a signal says to stop, or it cannot take over. metrics_address may
 * be NULL. Expects signals_block(). Logs its errors, and returns an exit
 * status.
 */
int driver_run(const struct driver_settings *settings,
	       const char *metrics_address);
