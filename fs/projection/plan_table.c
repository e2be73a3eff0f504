#include "fs/projection/plan_table.h"

#include "base/guard.h"
#include "base/log.h"
#include "base/path.h"
#include "fetch/client/plan_call.h"
#include "fs/projection/worktree_root.h"

#include <stdatomic.h>
#include <string.h>

/*
 * Each file of a chart costs its reader several lookups. They share one check
 * of the manifests for this long, unless the mount sees a change meanwhile.
 */
#define TRUST_TIME (100 * G_TIME_SPAN_MILLISECOND)

#define RETRY_TIME (5 * G_TIME_SPAN_SECOND)
#define BUILD_TIME (30 * G_TIME_SPAN_SECOND)
#define IDLE_TIME (5 * G_TIME_SPAN_MINUTE)

struct site {
	enum plan_kind kind;
	char *directory;

	GMutex planning; /* guards the next four; taken before the table's */
	struct caller checked_for;
	uint64_t checked_epoch;
	int64_t checked;
	int64_t retry; /* after the worker has failed */

	/* Under the table's lock; the first changes under both. */
	struct declaration *declaration;
	GPtrArray *paths;   /* under which it is in by_path */
	GPtrArray *removed; /* paths deleted since it was opened */
	pid_t opener;
	int64_t opened;
	int64_t used;
};

struct sites {
	const struct filesystem_options *mount;
	_Atomic uint64_t epoch;

	GMutex lock; /* guards the tables */
	GHashTable *by_directory[PLAN_HELM + 1];
	GHashTable *by_path; /* to a GPtrArray of struct site *, borrowed */
};

struct declaration *declaration_ref(struct declaration *declaration)
{
	return g_atomic_rc_box_acquire(declaration);
}

static void declaration_clear(void *data)
{
	struct declaration *declaration = data;

	plan_unref(declaration->plan);
	g_free(declaration->directory);
	g_free(declaration->root);
}

void declaration_unref(struct declaration *declaration)
{
	g_atomic_rc_box_release_full(declaration, declaration_clear);
}

const char *declaration_locate(const struct declaration *declaration,
			       const char *path)
{
	if (!path_contains(declaration->root, path))
		return NULL;
	path += strlen(declaration->root);
	return path + (*path == '/');
}

const struct claim *declaration_find(const struct declaration *declaration,
				     const char *path)
{
	const char *inside = declaration_locate(declaration, path);
	const GPtrArray *claims = declaration->plan->claims;

	for (unsigned i = 0; inside && i < claims->len; i++) {
		const struct claim *claim = claims->pdata[i];

		if (g_strcmp0(claim->path, inside) == 0 ||
		    g_strcmp0(claim->alias, inside) == 0)
			return claim;
	}
	return NULL;
}

static void site_clear(void *data)
{
	struct site *site = data;

	g_free(site->directory);
	g_mutex_clear(&site->planning);
	g_clear_pointer(&site->declaration, declaration_unref);
	g_ptr_array_unref(site->paths);
	g_ptr_array_unref(site->removed);
}

static void site_unref(void *site)
{
	g_atomic_rc_box_release_full(site, site_clear);
}

struct sites *sites_new(const struct filesystem_options *mount)
{
	struct sites *sites = g_new0(struct sites, 1);

	sites->mount = mount;
	g_mutex_init(&sites->lock);
	for (size_t i = 0; i < G_N_ELEMENTS(sites->by_directory); i++)
		sites->by_directory[i] = g_hash_table_new_full(
			g_str_hash, g_str_equal, NULL, site_unref);
	sites->by_path =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
				      (GDestroyNotify)g_ptr_array_unref);
	return sites;
}

void sites_free(struct sites *sites)
{
	g_hash_table_unref(sites->by_path);
	for (size_t i = 0; i < G_N_ELEMENTS(sites->by_directory); i++)
		g_hash_table_unref(sites->by_directory[i]);
	g_mutex_clear(&sites->lock);
	g_free(sites);
}

void sites_doubt(struct sites *sites)
{
	sites->epoch++;
}

static void unindex_locked(struct sites *sites, struct site *site)
{
	for (unsigned i = 0; i < site->paths->len; i++) {
		const char *path = site->paths->pdata[i];
		GPtrArray *list = g_hash_table_lookup(sites->by_path, path);

		g_ptr_array_remove(list, site);
		if (list->len == 0)
			g_hash_table_remove(sites->by_path, path);
	}
	g_ptr_array_set_size(site->paths, 0);
}

/* Files the site under a claim's path, and each parent that may be missing. */
static void index_path_locked(struct sites *sites, struct site *site,
			      const char *claimed)
{
	char *path = path_child(site->declaration->root, claimed);

	while (!path_contains(path, site->directory) &&
	       !g_ptr_array_find_with_equal_func(site->paths, path, g_str_equal,
						 NULL)) {
		GPtrArray *list = g_hash_table_lookup(sites->by_path, path);

		if (!list) {
			list = g_ptr_array_new();
			g_hash_table_insert(sites->by_path, g_strdup(path),
					    list);
		}
		g_ptr_array_add(list, site);
		g_ptr_array_add(site->paths, path);
		path = path_parent(path);
	}
	g_free(path);
}

/* Takes declaration, which may be NULL. */
static void install(struct sites *sites, struct site *site,
		    struct declaration *declaration)
{
	guard(&sites->lock);
	unindex_locked(sites, site);
	g_clear_pointer(&site->declaration, declaration_unref);
	site->declaration = declaration;

	/* It may have been forgotten meanwhile. */
	if (!declaration ||
	    g_hash_table_lookup(sites->by_directory[PLAN_KUSTOMIZE],
				site->directory) != site)
		return;
	for (unsigned i = 0; i < declaration->plan->claims->len; i++) {
		const struct claim *claim = declaration->plan->claims->pdata[i];

		if (claim->path)
			index_path_locked(sites, site, claim->path);
		if (claim->alias)
			index_path_locked(sites, site, claim->alias);
	}
}

/* The worker may be asked again and again; the log hears of a change once. */
static void log_refusals(const struct site *site, const struct plan *plan)
{
	if (site->declaration && plan_equivalent(site->declaration->plan, plan))
		return;
	if (plan->refusal)
		log_write(plan->invalid ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG,
			  "nothing to serve in /%s: %s", site->directory,
			  plan->refusal);
	for (unsigned i = 0; i < plan->claims->len && !plan->refusal; i++) {
		const struct claim *claim = plan->claims->pdata[i];

		if (claim->refusal)
			log_info("not serving %s in /%s: %s", claim->name,
				 site->directory, claim->refusal);
	}
}

static struct declaration *make_plan(struct sites *sites, struct site *site,
				     const struct territory *territory)
{
	if (territory->tree.fd < 0 || g_get_monotonic_time() < site->retry)
		return NULL;

	g_autoptr(GError) error = NULL;
	struct plan *plan =
		planner_plan(sites->mount->engine, &territory->tree,
			     territory->directory, site->kind, &error);
	if (!plan) {
		log_warning("cannot read the manifests in /%s: %s",
			    site->directory, error->message);
		site->retry = g_get_monotonic_time() + RETRY_TIME;
		return NULL;
	}
	log_refusals(site, plan);

	struct declaration *made = g_atomic_rc_box_new(struct declaration);
	made->plan = plan;
	made->directory = g_strdup(site->directory);
	made->root = g_strdup(territory->root);
	return made;
}

static struct declaration *refresh(struct sites *sites, struct site *site,
				   const struct caller *caller)
{
	uint64_t epoch = sites->epoch;
	int64_t now = g_get_monotonic_time();

	guard(&site->planning);
	/* A plan holds only what the user it was made for could read. */
	bool usable = site->declaration &&
		      site->checked_for.uid == caller->uid &&
		      site->checked_for.gid == caller->gid;
	if (!usable || site->checked_epoch < epoch ||
	    now - site->checked > TRUST_TIME) {
		g_auto(territory_t) territory =
			territory_open(sites->mount, caller, site->directory);

		if (!usable || territory.tree.fd < 0 ||
		    !plan_is_current(site->declaration->plan, &territory.tree))
			install(sites, site,
				make_plan(sites, site, &territory));
		site->checked_for = *caller;
		site->checked_epoch = epoch;
		site->checked = now;
	}
	return site->declaration ? declaration_ref(site->declaration) : NULL;
}

static struct site *get_site_locked(struct sites *sites, enum plan_kind kind,
				    const char *directory)
{
	struct site *site =
		g_hash_table_lookup(sites->by_directory[kind], directory);

	if (!site) {
		site = g_atomic_rc_box_new0(struct site);
		site->kind = kind;
		site->directory = g_strdup(directory);
		g_mutex_init(&site->planning);
		site->paths = g_ptr_array_new_with_free_func(g_free);
		site->removed = g_ptr_array_new_with_free_func(g_free);
		g_hash_table_insert(sites->by_directory[kind], site->directory,
				    site);
	}
	site->used = g_get_monotonic_time();
	return site;
}

struct declaration *sites_declare(struct sites *sites,
				  const struct caller *caller,
				  enum plan_kind kind, const char *directory)
{
	g_mutex_lock(&sites->lock);
	struct site *site = get_site_locked(sites, kind, directory);
	g_atomic_rc_box_acquire(site);
	g_mutex_unlock(&sites->lock);

	struct declaration *declaration = refresh(sites, site, caller);
	site_unref(site);
	return declaration;
}

void sites_open(struct sites *sites, const struct caller *caller,
		const char *directory)
{
	g_mutex_lock(&sites->lock);
	struct site *site = get_site_locked(sites, PLAN_KUSTOMIZE, directory);
	site->opener = caller->process;
	site->opened = site->used;
	g_ptr_array_set_size(site->removed, 0);
	g_mutex_unlock(&sites->lock);

	sites_doubt(sites);
	g_autoptr(declaration_t) declaration G_GNUC_UNUSED =
		sites_declare(sites, caller, PLAN_KUSTOMIZE, directory);
}

bool sites_concern(struct sites *sites, const char *path)
{
	guard(&sites->lock);
	return g_hash_table_contains(sites->by_path, path);
}

static int latest_first(const void *a, const void *b)
{
	const struct site *left = *(struct site *const *)a;
	const struct site *right = *(struct site *const *)b;

	return (left->opened < right->opened) - (left->opened > right->opened);
}

static GPtrArray *concerned(struct sites *sites, const char *path, bool exact)
{
	GPtrArray *found = g_ptr_array_new_with_free_func(site_unref);

	guard(&sites->lock);
	const GPtrArray *list = g_hash_table_lookup(sites->by_path, path);
	for (unsigned i = 0; list && i < list->len; i++) {
		struct site *site = list->pdata[i];

		if (!exact || declaration_find(site->declaration, path))
			g_ptr_array_add(found, g_atomic_rc_box_acquire(site));
	}
	g_ptr_array_sort(found, latest_first);
	return found;
}

bool sites_name(struct sites *sites, const char *path)
{
	guard(&sites->lock);
	const GPtrArray *list = g_hash_table_lookup(sites->by_path, path);

	for (unsigned i = 0; list && i < list->len; i++) {
		const struct site *site = list->pdata[i];

		if (declaration_find(site->declaration, path))
			return true;
	}
	return false;
}

/* Counts the site as used, and says whether path was deleted from it. */
static bool use(struct sites *sites, struct site *site, const char *path)
{
	guard(&sites->lock);
	site->used = g_get_monotonic_time();
	for (unsigned i = 0; i < site->removed->len; i++)
		if (path_contains(site->removed->pdata[i], path))
			return true;
	return false;
}

void sites_visit(struct sites *sites, const struct caller *caller,
		 const char *path, bool exact, sites_visitor *visit, void *data)
{
	g_autoptr(GPtrArray) list = concerned(sites, path, exact);

	for (unsigned i = 0; i < list->len; i++) {
		struct site *site = list->pdata[i];
		g_autoptr(declaration_t) now = refresh(sites, site, caller);

		if (now && declaration_locate(now, path) &&
		    !visit(now, use(sites, site, path), data))
			return;
	}
}

GPtrArray *sites_overlays(struct sites *sites, const struct caller *caller,
			  const char *base)
{
	GPtrArray *found = g_ptr_array_new_with_free_func(g_free);
	int64_t recent = g_get_monotonic_time() - BUILD_TIME;
	GHashTableIter all;
	void *value;

	guard(&sites->lock);
	g_hash_table_iter_init(&all, sites->by_directory[PLAN_KUSTOMIZE]);
	while (g_hash_table_iter_next(&all, NULL, &value)) {
		const struct site *site = value;
		if (!site->declaration || site->opener != caller->process ||
		    !site->opened || site->opened < recent)
			continue;

		const char *inside =
			declaration_locate(site->declaration, base);
		if (inside &&
		    g_strv_contains((void *)site->declaration->plan->bases,
				    inside))
			g_ptr_array_add(found, g_strdup(site->directory));
	}
	return found;
}

void sites_remove(struct sites *sites, const char *path)
{
	guard(&sites->lock);
	const GPtrArray *list = g_hash_table_lookup(sites->by_path, path);
	for (unsigned i = 0; list && i < list->len; i++) {
		struct site *site = list->pdata[i];

		if (!g_ptr_array_find_with_equal_func(site->removed, path,
						      g_str_equal, NULL))
			g_ptr_array_add(site->removed, g_strdup(path));
	}

	for (size_t i = 0; i < G_N_ELEMENTS(sites->by_directory); i++) {
		struct site *gone =
			g_hash_table_lookup(sites->by_directory[i], path);

		if (gone) {
			unindex_locked(sites, gone);
			g_hash_table_remove(sites->by_directory[i], path);
		}
	}
}

static gboolean drop_if_idle_locked(void *key G_GNUC_UNUSED, void *value,
				    void *sites)
{
	struct site *site = value;
	/* Forgetting a deletion would bring the directory back. */
	int64_t limit = site->removed->len ? G_TIME_SPAN_DAY : IDLE_TIME;

	if (g_get_monotonic_time() - site->used < limit)
		return false;
	unindex_locked(sites, site);
	return true;
}

void sites_sweep(struct sites *sites)
{
	guard(&sites->lock);
	for (size_t i = 0; i < G_N_ELEMENTS(sites->by_directory); i++)
		g_hash_table_foreach_remove(sites->by_directory[i],
					    drop_if_idle_locked, sites);
}
