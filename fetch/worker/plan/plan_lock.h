/* Holds a plan to the chartfs.lock of its work tree. */
#pragma once

#include "fetch/protocol/plan.h"
#include "fetch/protocol/snapshot.h"

struct job;

/* Sets the lock of each request, and the plan's lock_fault. */
void plan_lock_apply(struct plan *plan, struct snapshot *snapshot,
		     const struct job *job);
