#include "fs/projection/plan_index.h"

#include "base/path.h"

/* The plans that agree about one path. */
struct group {
	char *path;
	enum plan_scope scope;
	struct current_plan *sample; /* the plan that started the group */
	GPtrArray *decls;	     /* those of sample that concern path */

	GQueue members;
	GQueue *siblings; /* all the groups of this path and scope */
	GList link;	  /* in siblings */
};

/* A plan's place in one group. The link's data is the plan's owner. */
struct member {
	struct group *group;
	GList link;
};

struct indexed_plan {
	GPtrArray *members;
};

struct plan_index {
	GHashTable *groups;
	GHashTable *by_path[SCOPE_COUNT]; /* to a GQueue of groups */
};

static unsigned group_hash(const void *key)
{
	const struct group *group = key;
	unsigned hash =
		g_str_hash(group->path) ^ g_str_hash(group->sample->root);

	for (unsigned i = 0; i < group->decls->len; i++) {
		const struct chart_decl *decl = group->decls->pdata[i];

		hash = hash * 31 + g_str_hash(decl->path ?: "");
		hash = hash * 31 + g_str_hash(decl->repository ?: "");
		hash = hash * 31 + g_str_hash(decl->version ?: "");
	}
	return hash;
}

/* Whether chart_decl_pick() treats the two alike. */
static bool same_decl(const struct chart_decl *a, const struct chart_decl *b)
{
	return g_strcmp0(a->path, b->path) == 0 &&
	       g_strcmp0(a->alias, b->alias) == 0 &&
	       g_strcmp0(a->repository, b->repository) == 0 &&
	       g_strcmp0(a->version, b->version) == 0 &&
	       chart_decl_equivalent(a, b);
}

static gboolean group_equal(const void *first, const void *second)
{
	const struct group *a = first, *b = second;
	bool same = a->scope == b->scope && g_str_equal(a->path, b->path) &&
		    g_str_equal(a->sample->root, b->sample->root) &&
		    a->decls->len == b->decls->len;

	for (unsigned i = 0; same && i < a->decls->len; i++)
		same = same_decl(a->decls->pdata[i], b->decls->pdata[i]);
	return same;
}

static void group_free(void *data)
{
	struct group *group = data;

	g_free(group->path);
	g_ptr_array_unref(group->decls);
	current_plan_unref(group->sample);
	g_free(group);
}

static bool overlaps(const char *declared, const char *path)
{
	return declared &&
	       (path_contains(path, declared) || path_contains(declared, path));
}

static struct group *group_new(struct current_plan *current, const char *path,
			       enum plan_scope scope)
{
	struct group *group = g_new0(struct group, 1);
	const char *inside = current_plan_locate(current, path);

	group->path = g_strdup(path);
	group->scope = scope;
	group->sample = current_plan_ref(current);
	group->decls = g_ptr_array_new();
	group->link.data = group;
	for (unsigned i = 0; i < current->plan->decls->len; i++) {
		struct chart_decl *decl = current->plan->decls->pdata[i];

		if (overlaps(decl->path, inside) ||
		    overlaps(decl->alias, inside))
			g_ptr_array_add(group->decls, decl);
	}
	return group;
}

struct plan_index *plan_index_new(void)
{
	struct plan_index *index = g_new0(struct plan_index, 1);

	index->groups = g_hash_table_new_full(group_hash, group_equal,
					      group_free, NULL);
	for (size_t i = 0; i < G_N_ELEMENTS(index->by_path); i++)
		index->by_path[i] =
			g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
					      (GDestroyNotify)g_queue_free);
	return index;
}

void plan_index_free(struct plan_index *index)
{
	g_hash_table_unref(index->groups);
	for (size_t i = 0; i < G_N_ELEMENTS(index->by_path); i++)
		g_hash_table_unref(index->by_path[i]);
	g_free(index);
}

/* Returns the index's group that equals wanted, which it takes. */
static struct group *intern(struct plan_index *index, struct group *wanted)
{
	struct group *known = g_hash_table_lookup(index->groups, wanted);
	if (known) {
		group_free(wanted);
		return known;
	}

	GHashTable *by_path = index->by_path[wanted->scope];
	wanted->siblings = g_hash_table_lookup(by_path, wanted->path);
	if (!wanted->siblings) {
		wanted->siblings = g_queue_new();
		g_hash_table_insert(by_path, g_strdup(wanted->path),
				    wanted->siblings);
	}
	g_queue_push_tail_link(wanted->siblings, &wanted->link);
	g_hash_table_add(index->groups, wanted);
	return wanted;
}

static void join(struct indexed_plan *plan, struct group *group, void *owner)
{
	struct member *member = g_new0(struct member, 1);

	member->group = group;
	member->link.data = owner;
	g_queue_push_tail_link(&group->members, &member->link);
	g_ptr_array_add(plan->members, member);
}

/* Adds a chart's path, and each parent that may be missing, to paths[scope]. */
static void add_paths(GHashTable **paths, const struct current_plan *current,
		      const char *declared)
{
	char *path = declared ? path_child(current->root, declared) : NULL;
	enum plan_scope scope = SCOPE_AT;

	while (path && !path_contains(path, current->directory)) {
		char *parent = path_parent(path);

		g_hash_table_add(paths[scope], path);
		path = parent;
		scope = SCOPE_BELOW;
	}
	g_free(path);
}

struct indexed_plan *plan_index_add(struct plan_index *index,
				    struct current_plan *current, void *owner)
{
	GHashTable *paths[SCOPE_COUNT];

	for (enum plan_scope scope = 0; scope < SCOPE_COUNT; scope++)
		paths[scope] = g_hash_table_new_full(g_str_hash, g_str_equal,
						     g_free, NULL);
	for (unsigned i = 0; i < current->plan->decls->len; i++) {
		const struct chart_decl *decl = current->plan->decls->pdata[i];

		add_paths(paths, current, decl->path);
		add_paths(paths, current, decl->alias);
	}

	struct indexed_plan *plan = g_new0(struct indexed_plan, 1);
	plan->members = g_ptr_array_new_with_free_func(g_free);
	for (enum plan_scope scope = 0; scope < SCOPE_COUNT; scope++) {
		GHashTableIter all;
		void *path;

		g_hash_table_iter_init(&all, paths[scope]);
		while (g_hash_table_iter_next(&all, &path, NULL))
			join(plan,
			     intern(index, group_new(current, path, scope)),
			     owner);
		g_hash_table_unref(paths[scope]);
	}
	return plan;
}

void plan_index_remove(struct plan_index *index, struct indexed_plan *plan)
{
	for (unsigned i = 0; i < plan->members->len; i++) {
		struct member *member = plan->members->pdata[i];
		struct group *group = member->group;

		g_queue_unlink(&group->members, &member->link);
		if (!g_queue_is_empty(&group->members))
			continue;
		g_queue_unlink(group->siblings, &group->link);
		if (g_queue_is_empty(group->siblings))
			g_hash_table_remove(index->by_path[group->scope],
					    group->path);
		g_hash_table_remove(index->groups, group);
	}
	g_ptr_array_unref(plan->members);
	g_free(plan);
}

static void move_to_head(GQueue *queue, GList *link)
{
	g_queue_unlink(queue, link);
	g_queue_push_head_link(queue, link);
}

void plan_index_promote(struct indexed_plan *plan)
{
	for (unsigned i = 0; i < plan->members->len; i++) {
		struct member *member = plan->members->pdata[i];

		move_to_head(&member->group->members, &member->link);
		move_to_head(member->group->siblings, &member->group->link);
	}
}

bool plan_index_has(const struct plan_index *index, const char *path,
		    enum plan_scope scope)
{
	return g_hash_table_contains(index->by_path[scope], path);
}

static GList *groups_at(const struct plan_index *index, const char *path,
			enum plan_scope scope)
{
	const GQueue *groups = g_hash_table_lookup(index->by_path[scope], path);

	return groups ? groups->head : NULL;
}

void plan_index_visit_groups(const struct plan_index *index, const char *path,
			     enum plan_scope scope, plan_index_visitor *visit,
			     void *data)
{
	for (GList *at = groups_at(index, path, scope); at; at = at->next) {
		const struct group *group = at->data;

		if (!visit(group->members.head->data, data))
			return;
	}
}

void plan_index_visit_all(const struct plan_index *index, const char *path,
			  enum plan_scope scope, plan_index_visitor *visit,
			  void *data)
{
	for (GList *at = groups_at(index, path, scope); at; at = at->next) {
		const struct group *group = at->data;

		for (GList *link = group->members.head; link; link = link->next)
			if (!visit(link->data, data))
				return;
	}
}
