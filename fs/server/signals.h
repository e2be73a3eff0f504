/* Delivers the signals that a mount acts on through a descriptor. */
#pragma once

#include <glib.h>

/*
 * Blocks SIGHUP, SIGINT, SIGTERM and SIGCHLD, and ignores those that a
 * failed write raises. Children inherit this. Call it before starting threads.
 */
void signals_block(void);

/* A descriptor that is readable while one of them is pending, or -1. */
int signals_open(GError **error);

/* The number of the next one, or 0. Never blocks. */
int signals_take(int fd);
