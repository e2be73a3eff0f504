/*
 * Recognises a hard refresh on a mount. Argo CD does not announce one, but has
 * little other reason to render an application again at the same commit. Only
 * the latest renders are remembered. Every function is safe from any thread.
 */
#pragma once

#include "fs/fuse/caller.h"
#include "fs/fuse/slot.h"

struct renders;

struct renders *renders_new(void);
void renders_free(struct renders *renders);

/* Rebuilds a new table from its records. */
void renders_restore(struct renders *renders);

/*
 * Notes the caller's render, and returns the not_before for its requests: when
 * it began if it repeats an earlier one, and otherwise 0. source names the
 * chart and the commit where the caller's facts lack them, and may be NULL.
 */
int64_t renders_note(struct renders *renders, const struct caller *caller,
		     const char *source);

/* Makes the caller a reader of slot. Returns whether it needs no fetch. */
bool renders_add_reader(struct renders *renders, const struct caller *caller,
			const char *source, struct slot *slot);
