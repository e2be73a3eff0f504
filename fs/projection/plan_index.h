/*
 * Finds the kustomizations that declare a chart at or below a path of the
 * mount.
 *
 * Those that declare the same charts around a path form a group, for which any
 * one can speak. So a lookup costs the same however many share a chartHome.
 *
 * The index has no lock of its own.
 */
#pragma once

#include "fs/projection/plan_table.h"

struct plan_index;

/* All the places that one plan has in the index. */
struct indexed_plan;

struct plan_index *plan_index_new(void);

/* Every plan must have been removed. */
void plan_index_free(struct plan_index *index);

/* Adds current behind all others. owner is what the index returns for it. */
struct indexed_plan *plan_index_add(struct plan_index *index,
				    struct current_plan *current, void *owner);
void plan_index_remove(struct plan_index *index, struct indexed_plan *plan);

/* Puts a plan first in its groups, and those groups first at their paths. */
void plan_index_promote(struct indexed_plan *plan);

bool plan_index_has(const struct plan_index *index, const char *path,
		    enum plan_scope scope);

/* Returning false ends the walk. It must not change the index. */
typedef bool plan_index_visitor(void *owner, void *data);

/* Visits the first plan of each group at path, in order. */
void plan_index_visit_groups(const struct plan_index *index, const char *path,
			     enum plan_scope scope, plan_index_visitor *visit,
			     void *data);

/* Visits every plan of each group at path. */
void plan_index_visit_all(const struct plan_index *index, const char *path,
			  enum plan_scope scope, plan_index_visitor *visit,
			  void *data);
