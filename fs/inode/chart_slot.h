/*
 * The slots of a work directory. One holds the chart that a kustomization
 * declares at a path, or all the archives that a Helm chart's charts/ lacks.
 *
 * Each Argo CD project has slots of its own, and so has "", the unknown
 * project. Their generations differ, so projects share no node, and nothing
 * that the kernel caches for one. Nor do they share a failure.
 */
#pragma once

#include "fetch/protocol/plan.h"
#include "fs/fuse/slot.h"

extern const struct slot_type chart_slot_type;

/* slots_get() for one of plan's charts, or with decl NULL for all of them. */
struct slot *chart_slot_get(struct slots *slots, const char *path,
			    const char *project, struct plan *plan,
			    const struct chart_decl *decl);

/* slots_get() for a slot that only ever stops builds, for this reason. */
struct slot *chart_slot_get_refusal(struct slots *slots, const char *path,
				    const char *project, enum plan_kind kind,
				    const char *reason);
bool chart_slot_is_refusal(const struct slot *slot);

/* slots_peek() for one declared chart. */
enum slot_state chart_slot_peek(struct slots *slots, const char *path,
				const char *project,
				const struct chart_decl *decl);

/* Whether slot is for all the charts of a plan that is equivalent to this. */
bool chart_slot_has_plan(const struct slot *slot, const struct plan *plan);
