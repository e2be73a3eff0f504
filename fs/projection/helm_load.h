/* How far one process has got in loading one chart, and the record of that. */
#pragma once

#include "fs/fuse/slot.h"
#include "fs/projection/plan_table.h"

struct probe {
	uint64_t reader;
	int64_t expires;
};

struct helm_load {
	char *chart;
	pid_t process;
	uid_t uid;
	gid_t gid;
	char *project;
	int64_t touched;
	GArray *probes;	     /* several, where callers cannot be told apart */
	int64_t as_subchart; /* when it last loaded this within another chart */

	/*
	 * Both NULL until it has been shown a charts/. The first is NULL too if
	 * the manifests have changed before a restart, or could not be read.
	 */
	struct current_plan *current;
	struct slot *slot;
	char **repositories; /* if it was planned with the caller's own */
	bool listed;	     /* it has listed charts/ */
	GPtrArray *deleted;  /* names; any withdraws the rest from listings */

	struct record *record;
};

struct helm_load *helm_load_new(const struct caller *caller, const char *chart);
void helm_load_free(void *data);

/* Call this after any change. */
void helm_load_save(struct helm_load *load);

/* Takes record. Leaves current NULL. See slots_restore(). */
struct helm_load *helm_load_restore(struct record *record, struct slots *slots);
