/*
 * The numbers by which the kernel names open files. One that was given out
 * before a restart is simply unknown. Safe from any thread.
 */
#pragma once

#include <glib.h>
#include <stdint.h>

struct handles;

/* destroy is for the values that are still there at handles_free(). */
struct handles *handles_new(unsigned restart_count, GDestroyNotify destroy);
void handles_free(struct handles *handles);

uint64_t handles_add(struct handles *handles, void *value);

/* These return NULL for an unknown number. */
void *handles_get(struct handles *handles, uint64_t number);
void *handles_take(struct handles *handles, uint64_t number);

/* The first handle and node number to use, after this many restarts. */
static inline uint64_t first_number_after_restarts(unsigned restart_count)
{
	return ((uint64_t)restart_count << 44) + 2;
}
