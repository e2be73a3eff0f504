#include "fs/projection/plan_table.h"

#include "base/guard.h"
#include "base/log.h"
#include "base/path.h"
#include "base/timing.h"
#include "fetch/client/plan_call.h"
#include "fetch/protocol/advice.h"
#include "fs/projection/plan_index.h"
#include "fs/projection/worktree_root.h"
#include "fs/state/record.h"

#include <stdatomic.h>
#include <string.h>

struct manifest_dir {
	enum plan_kind kind;
	char *directory;

	GMutex planning; /* guards the next four; taken before the table's */
	struct caller checked_for;
	uint64_t checked_epoch;
	int64_t checked;
	int64_t retry; /* after the worker has failed */

	/* Under the table's lock; the first changes under both. */
	struct current_plan *current;
	struct indexed_plan *indexed; /* NULL unless it is in the index */
	GPtrArray *removed;	      /* paths deleted since it was opened */
	pid_t opener;
	int64_t opened;
	int64_t used;
	uid_t uid; /* of whoever last asked for it by name */
	gid_t gid;
	struct record *record; /* only a kustomization has one */
};

/* A RECORD_MANIFEST: the directory, uid, gid, opener, opened and removed. */
#define MANIFEST_DIR_TYPE "(ayuuixaay)"
#define MANIFEST_DIR_FORMAT "(^ayuuix^aay)"

struct plan_table {
	const struct filesystem_options *mount;
	_Atomic uint64_t epoch;

	GMutex lock; /* guards the tables */
	GHashTable *by_directory[PLAN_HELM + 1];
	struct plan_index
		*index; /* of kustomizations, the latest opened first */
};

struct current_plan *current_plan_ref(struct current_plan *current)
{
	return g_atomic_rc_box_acquire(current);
}

static void current_plan_clear(void *data)
{
	struct current_plan *current = data;

	plan_unref(current->plan);
	g_free(current->directory);
	g_free(current->root);
}

void current_plan_unref(struct current_plan *current)
{
	g_atomic_rc_box_release_full(current, current_plan_clear);
}

const char *current_plan_locate(const struct current_plan *current,
				const char *path)
{
	if (!path_contains(current->root, path))
		return NULL;
	path += strlen(current->root);
	return path + (*path == '/');
}

const struct chart_decl *current_plan_find(const struct current_plan *current,
					   const char *path)
{
	const char *inside = current_plan_locate(current, path);
	const GPtrArray *decls = current->plan->decls;

	for (unsigned i = 0; inside && i < decls->len; i++) {
		const struct chart_decl *decl = decls->pdata[i];

		if (g_strcmp0(decl->path, inside) == 0 ||
		    g_strcmp0(decl->alias, inside) == 0)
			return decl;
	}
	return NULL;
}

static void manifest_dir_clear(void *data)
{
	struct manifest_dir *dir = data;

	record_drop(&dir->record);
	g_free(dir->directory);
	g_mutex_clear(&dir->planning);
	g_clear_pointer(&dir->current, current_plan_unref);
	g_ptr_array_unref(dir->removed);
}

static void manifest_dir_unref(void *dir)
{
	g_atomic_rc_box_release_full(dir, manifest_dir_clear);
}

struct plan_table *plan_table_new(const struct filesystem_options *mount)
{
	struct plan_table *plans = g_new0(struct plan_table, 1);

	plans->mount = mount;
	g_mutex_init(&plans->lock);
	for (size_t i = 0; i < G_N_ELEMENTS(plans->by_directory); i++)
		plans->by_directory[i] = g_hash_table_new_full(
			g_str_hash, g_str_equal, NULL, manifest_dir_unref);
	plans->index = plan_index_new();
	return plans;
}

static void unindex_locked(struct plan_table *plans, struct manifest_dir *dir)
{
	if (dir->indexed)
		plan_index_remove(plans->index, g_steal_pointer(&dir->indexed));
}

static void unindex_each(void *key G_GNUC_UNUSED, void *dir, void *plans)
{
	unindex_locked(plans, dir);
}

void plan_table_free(struct plan_table *plans)
{
	for (size_t i = 0; i < G_N_ELEMENTS(plans->by_directory); i++) {
		g_hash_table_foreach(plans->by_directory[i], unindex_each,
				     plans);
		g_hash_table_unref(plans->by_directory[i]);
	}
	plan_index_free(plans->index);
	g_mutex_clear(&plans->lock);
	g_free(plans);
}

void plan_table_invalidate(struct plan_table *plans)
{
	plans->epoch++;
}

/* Takes current, which may be NULL. */
static void install(struct plan_table *plans, struct manifest_dir *dir,
		    struct current_plan *current)
{
	guard(&plans->lock);
	unindex_locked(plans, dir);
	g_clear_pointer(&dir->current, current_plan_unref);
	dir->current = current;

	/* It may have been forgotten meanwhile. */
	if (!current || g_hash_table_lookup(plans->by_directory[PLAN_KUSTOMIZE],
					    dir->directory) != dir)
		return;
	dir->indexed = plan_index_add(plans->index, current, dir);
	/* It must not speak for others that still want the deleted paths. */
	if (dir->removed->len == 0)
		plan_index_promote(dir->indexed);
}

/* A plan is often made again unchanged, and then nothing is logged. */
static void log_refusals(const struct manifest_dir *dir,
			 const struct plan *plan)
{
	if (dir->current && plan_equivalent(dir->current->plan, plan))
		return;
	if (plan->refusal)
		log_write(plan->invalid ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG,
			  "nothing to serve in /%s: %s", dir->directory,
			  plan->refusal);
	for (unsigned i = 0; i < plan->decls->len && !plan->refusal; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];

		if (decl->refusal)
			log_info("not serving %s in /%s: %s", decl->name,
				 dir->directory, decl->refusal);
		if (decl->request && decl->request->lock.is_missing) {
			g_autofree char *advice =
				advice_not_locked(decl->request);

			log_warning("in /%s, %s", dir->directory, advice);
		}
	}
}

/* NULL if the worker fails. */
static struct current_plan *
call_planner(struct plan_table *plans, const struct worktree_root *top,
	     enum plan_kind kind, char **repositories, const char *project)
{
	g_autofree char *directory = path_join(top->root, top->directory);
	g_autoptr(GError) error = NULL;
	struct plan *plan =
		plan_call(plans->mount->engine, &top->tree, top->directory,
			  kind, repositories, project, &error);
	if (!plan) {
		log_warning("cannot read the manifests in /%s: %s", directory,
			    error->message);
		return NULL;
	}

	struct current_plan *made = g_atomic_rc_box_new(struct current_plan);
	made->plan = plan;
	made->directory = g_steal_pointer(&directory);
	made->root = g_strdup(top->root);
	return made;
}

static struct current_plan *make_plan(struct plan_table *plans,
				      struct manifest_dir *dir,
				      const struct worktree_root *top)
{
	if (top->tree.fd < 0 || g_get_monotonic_time() < dir->retry)
		return NULL;

	char *no_repositories = NULL;
	struct current_plan *made =
		call_planner(plans, top, dir->kind, &no_repositories, NULL);
	if (made)
		log_refusals(dir, made->plan);
	else
		dir->retry = g_get_monotonic_time() + PLAN_RETRY_DELAY;
	return made;
}

struct current_plan *plan_table_plan_privately(struct plan_table *plans,
					       const struct caller *caller,
					       const char *chart,
					       char **repositories)
{
	g_auto(worktree_root_t) top =
		worktree_root_open(plans->mount, caller, chart);

	return top.tree.fd < 0
		       ? NULL
		       : call_planner(plans, &top, PLAN_HELM, repositories,
				      *caller->project ? caller->project
						       : NULL);
}

static struct current_plan *refresh(struct plan_table *plans,
				    struct manifest_dir *dir,
				    const struct caller *caller)
{
	uint64_t epoch = plans->epoch;
	int64_t now = g_get_monotonic_time();

	guard(&dir->planning);
	/* A plan holds only what the user it was made for could read. */
	bool usable = dir->current && dir->checked_for.uid == caller->uid &&
		      dir->checked_for.gid == caller->gid;
	if (!usable || dir->checked_epoch < epoch ||
	    now - dir->checked > PLAN_CHECK_INTERVAL) {
		g_auto(worktree_root_t) top = worktree_root_open(
			plans->mount, caller, dir->directory);

		if (!usable || top.tree.fd < 0 ||
		    !plan_is_current(dir->current->plan, &top.tree))
			install(plans, dir, make_plan(plans, dir, &top));
		dir->checked_for = *caller;
		dir->checked_epoch = epoch;
		dir->checked = now;
	}
	return dir->current ? current_plan_ref(dir->current) : NULL;
}

static struct manifest_dir *get_dir_locked(struct plan_table *plans,
					   enum plan_kind kind,
					   const char *directory)
{
	struct manifest_dir *dir =
		g_hash_table_lookup(plans->by_directory[kind], directory);

	if (!dir) {
		dir = g_atomic_rc_box_new0(struct manifest_dir);
		dir->kind = kind;
		dir->directory = g_strdup(directory);
		g_mutex_init(&dir->planning);
		dir->removed = g_ptr_array_new_null_terminated(1, g_free, true);
		g_hash_table_insert(plans->by_directory[kind], dir->directory,
				    dir);
	}
	dir->used = g_get_monotonic_time();
	return dir;
}

static void save_locked(struct manifest_dir *dir)
{
	if (dir->kind == PLAN_KUSTOMIZE)
		record_write_value(
			&dir->record, RECORD_MANIFEST, 0,
			g_variant_new(MANIFEST_DIR_FORMAT, dir->directory,
				      dir->uid, dir->gid, dir->opener,
				      dir->opened, dir->removed->pdata));
}

struct current_plan *plan_table_get(struct plan_table *plans,
				    const struct caller *caller,
				    enum plan_kind kind, const char *directory)
{
	g_mutex_lock(&plans->lock);
	struct manifest_dir *dir = get_dir_locked(plans, kind, directory);
	if (!dir->record || dir->uid != caller->uid ||
	    dir->gid != caller->gid) {
		dir->uid = caller->uid;
		dir->gid = caller->gid;
		save_locked(dir);
	}
	g_atomic_rc_box_acquire(dir);
	g_mutex_unlock(&plans->lock);

	struct current_plan *current = refresh(plans, dir, caller);
	manifest_dir_unref(dir);
	return current;
}

void plan_table_open(struct plan_table *plans, const struct caller *caller,
		     const char *directory)
{
	g_mutex_lock(&plans->lock);
	struct manifest_dir *dir =
		get_dir_locked(plans, PLAN_KUSTOMIZE, directory);
	dir->opener = caller->process;
	dir->opened = dir->used;
	g_ptr_array_set_size(dir->removed, 0);
	save_locked(dir);
	if (dir->indexed)
		plan_index_promote(dir->indexed);
	g_mutex_unlock(&plans->lock);

	plan_table_invalidate(plans);
	g_autoptr(current_plan_t) current G_GNUC_UNUSED =
		plan_table_get(plans, caller, PLAN_KUSTOMIZE, directory);
}

static struct manifest_dir *restore_dir(struct plan_table *plans,
					struct record *record)
{
	g_autoptr(GVariant) saved = record_value(record, MANIFEST_DIR_TYPE);
	g_autofree char *directory = NULL;
	g_autofree char **removed = NULL;
	g_variant_get_child(saved, 0, "^ay", &directory);

	guard(&plans->lock);
	struct manifest_dir *dir =
		get_dir_locked(plans, PLAN_KUSTOMIZE, directory);
	g_variant_get(saved, MANIFEST_DIR_FORMAT, NULL, &dir->uid, &dir->gid,
		      &dir->opener, &dir->opened, &removed);
	for (char **path = removed; *path; path++)
		g_ptr_array_add(dir->removed, *path);
	record_drop(&dir->record);
	dir->record = record;
	return dir;
}

static int compare_openings(const void *first, const void *second)
{
	int64_t a = (*(struct manifest_dir *const *)first)->opened;
	int64_t b = (*(struct manifest_dir *const *)second)->opened;

	return (a > b) - (a < b);
}

void plan_table_restore(struct plan_table *plans)
{
	g_autoptr(GPtrArray) records = records_take(RECORD_MANIFEST);
	g_autoptr(GPtrArray) dirs = g_ptr_array_new();
	int64_t deadline = g_get_monotonic_time() + PLAN_RESTORE_TIME;

	for (unsigned i = 0; i < records->len; i++)
		g_ptr_array_add(dirs, restore_dir(plans, records->pdata[i]));
	g_ptr_array_sort(dirs, compare_openings);

	/* A build that is still running cannot do without its plans. */
	int64_t needed_since = g_get_monotonic_time() - BUILD_DURATION;
	for (unsigned i = dirs->len; i-- > 0;) {
		struct manifest_dir *dir = dirs->pdata[i];
		const struct caller caller = { .uid = dir->uid,
					       .gid = dir->gid };

		if (g_get_monotonic_time() < deadline ||
		    dir->opened > needed_since ||
		    (dir->opener && process_may_be_running(dir->opener))) {
			g_autoptr(current_plan_t) current G_GNUC_UNUSED =
				refresh(plans, dir, &caller);
		}
	}

	guard(&plans->lock);
	for (unsigned i = 0; i < dirs->len; i++) {
		const struct manifest_dir *dir = dirs->pdata[i];

		if (dir->indexed && dir->removed->len == 0)
			plan_index_promote(dir->indexed);
	}
}

bool plan_table_declares_below(struct plan_table *plans, const char *path)
{
	guard(&plans->lock);
	return plan_index_has(plans->index, path, SCOPE_AT) ||
	       plan_index_has(plans->index, path, SCOPE_BELOW);
}

bool plan_table_declares_at(struct plan_table *plans, const char *path)
{
	guard(&plans->lock);
	return plan_index_has(plans->index, path, SCOPE_AT);
}

/* Counts dir as used, and says whether path was deleted from it. */
static bool use(struct plan_table *plans, struct manifest_dir *dir,
		const char *path)
{
	guard(&plans->lock);
	dir->used = g_get_monotonic_time();
	for (unsigned i = 0; i < dir->removed->len; i++)
		if (path_contains(dir->removed->pdata[i], path))
			return true;
	return false;
}

/* The next few kustomizations of a visit, which checks them without the lock.
 */
struct batch {
	GHashTable *visited; /* struct current_plan * */
	GPtrArray *dirs;
	unsigned size;
};

static bool add_to_batch_locked(void *owner, void *data)
{
	struct manifest_dir *dir = owner;
	struct batch *batch = data;

	if (!g_hash_table_contains(batch->visited, dir->current))
		g_ptr_array_add(batch->dirs, g_atomic_rc_box_acquire(dir));
	return batch->dirs->len < batch->size;
}

static bool next_batch(struct plan_table *plans, const char *path,
		       enum plan_scope scope, struct batch *batch)
{
	g_ptr_array_set_size(batch->dirs, 0);
	batch->size *= 2;

	guard(&plans->lock);
	plan_index_visit_groups(plans->index, path, scope, add_to_batch_locked,
				batch);
	return batch->dirs->len > 0;
}

void plan_table_visit(struct plan_table *plans, const struct caller *caller,
		      const char *path, enum plan_scope scope,
		      plan_table_visitor *visit, void *data)
{
	g_autoptr(GHashTable) visited = g_hash_table_new_full(
		NULL, NULL, (GDestroyNotify)current_plan_unref, NULL);
	g_autoptr(GPtrArray) dirs =
		g_ptr_array_new_with_free_func(manifest_dir_unref);
	struct batch batch = { visited, dirs, .size = 1 };

	/* If a manifest has changed, the next batch has its group's new head.
	 */
	while (next_batch(plans, path, scope, &batch)) {
		for (unsigned i = 0; i < dirs->len; i++) {
			struct manifest_dir *dir = dirs->pdata[i];
			struct current_plan *now = refresh(plans, dir, caller);

			if (now && g_hash_table_add(visited, now) &&
			    current_plan_locate(now, path) &&
			    !visit(now, use(plans, dir, path), data))
				return;
		}
	}
}

GPtrArray *plan_table_overlays(struct plan_table *plans,
			       const struct caller *caller, const char *base)
{
	GPtrArray *found = g_ptr_array_new_with_free_func(g_free);
	int64_t recent = g_get_monotonic_time() - BUILD_DURATION;
	GHashTableIter all;
	void *value;

	guard(&plans->lock);
	g_hash_table_iter_init(&all, plans->by_directory[PLAN_KUSTOMIZE]);
	while (g_hash_table_iter_next(&all, NULL, &value)) {
		const struct manifest_dir *dir = value;
		if (!dir->current || dir->opener != caller->process ||
		    !dir->opened || dir->opened < recent)
			continue;

		const char *inside = current_plan_locate(dir->current, base);
		if (inside &&
		    g_strv_contains((void *)dir->current->plan->bases, inside))
			g_ptr_array_add(found, g_strdup(dir->directory));
	}
	return found;
}

static bool note_removal_locked(void *owner, void *path)
{
	struct manifest_dir *dir = owner;

	if (!g_ptr_array_find_with_equal_func(dir->removed, path, g_str_equal,
					      NULL)) {
		g_ptr_array_add(dir->removed, g_strdup(path));
		save_locked(dir);
	}
	return true;
}

void plan_table_remove(struct plan_table *plans, const char *path)
{
	guard(&plans->lock);
	for (enum plan_scope scope = 0; scope < SCOPE_COUNT; scope++)
		plan_index_visit_all(plans->index, path, scope,
				     note_removal_locked, (char *)path);

	for (size_t i = 0; i < G_N_ELEMENTS(plans->by_directory); i++) {
		struct manifest_dir *gone =
			g_hash_table_lookup(plans->by_directory[i], path);

		if (gone) {
			unindex_locked(plans, gone);
			g_hash_table_remove(plans->by_directory[i], path);
		}
	}
}

static gboolean drop_if_idle_locked(void *key G_GNUC_UNUSED, void *value,
				    void *plans)
{
	struct manifest_dir *dir = value;
	/* Forgetting a deletion would bring the directory back. */
	int64_t limit =
		dir->removed->len ? REMOVAL_LIFETIME : PLAN_IDLE_LIFETIME;

	if (g_get_monotonic_time() - dir->used < limit)
		return false;
	unindex_locked(plans, dir);
	return true;
}

void plan_table_sweep(struct plan_table *plans)
{
	guard(&plans->lock);
	for (size_t i = 0; i < G_N_ELEMENTS(plans->by_directory); i++)
		g_hash_table_foreach_remove(plans->by_directory[i],
					    drop_if_idle_locked, plans);
}
