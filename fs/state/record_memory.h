/* The memory that the records lie in. For state.c. */
#pragma once

#include "fs/state/descriptors.h"

/* A memory file with no records in it, or -1. */
int record_memory_new(GError **error);

/* Fails unless memory is of a format that this release reads. */
bool record_memory_check(int memory, GError **error);

/*
 * Makes this process's records lie in memory, and finds those that are there.
 * The arguments must last until record_memory_detach().
 */
bool record_memory_attach(int memory, struct descriptors *descriptors,
			  GError **error);

/* Drops the records of earlier processes that no table has taken. */
void record_memory_drop_untaken(void);

/* From now on the records stay as they are, whatever their owners do. */
void record_memory_freeze(void);

/* Every pointer to a record becomes invalid. */
void record_memory_detach(void);
