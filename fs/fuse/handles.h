/*
 * The numbers by which the kernel names open files. One that an earlier
 * incarnation gave out is simply unknown. Safe from any thread.
 */
#pragma once

#include <glib.h>
#include <stdint.h>

struct handles;

/* destroy is for the values that are still there at handles_free(). */
struct handles *handles_new(unsigned incarnation, GDestroyNotify destroy);
void handles_free(struct handles *handles);

uint64_t handles_add(struct handles *handles, void *value);

/* These return NULL for an unknown number. */
void *handles_get(struct handles *handles, uint64_t number);
void *handles_take(struct handles *handles, uint64_t number);

/* Where an incarnation starts to count its handles and its nodes. */
static inline uint64_t incarnation_first_number(unsigned incarnation)
{
	return ((uint64_t)incarnation << 44) + 2;
}
