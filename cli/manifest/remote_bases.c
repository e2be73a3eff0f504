#include "cli/manifest/remote_bases.h"

#include "base/error.h"
#include "base/url.h"

#include <string.h>

/* Each runs git, in the worker and then here. */
#define MAX_UNDER_WAY 8

static void fetched_base_free(void *data)
{
	struct fetched_base *fetched = data;

	g_free(fetched->decl.name);
	g_free(fetched->decl.repository);
	g_clear_error(&fetched->error);
	g_free(fetched);
}

static void run_checkout(void *checkout, void *engine)
{
	checkout_run(checkout, engine);
}

/* Starts a checkout, unless an earlier base has the same one. */
static const struct checkout *checkout_for(struct remote_bases *bases,
					   const struct remote_base *base,
					   GThreadPool *pool)
{
	g_autofree char *key = g_strdup_printf("%d %s\n%s", base->submodules,
					       base->remote, base->ref);
	struct checkout *checkout = g_hash_table_lookup(bases->checkouts, key);
	if (checkout)
		return checkout;

	g_autofree char *path =
		g_strdup_printf("%s/%u", bases->scratch->path,
				g_hash_table_size(bases->checkouts));
	checkout = checkout_new(base, path);
	g_hash_table_insert(bases->checkouts, g_steal_pointer(&key), checkout);
	g_thread_pool_push(pool, checkout, NULL);
	return checkout;
}

static void start(struct remote_bases *bases, const struct remote_base *base,
		  GThreadPool *pool)
{
	struct fetched_base *fetched = g_new0(struct fetched_base, 1);

	fetched->decl = (struct chart_decl){
		.file = base->file,
		.line = base->line,
		.name = g_strdup(*base->path ? base->path
				 : base->ref ? "."
					     : ""),
		.repository = url_redact(base->remote),
		.version = base->ref,
	};
	fetched->checkout = base->ref ? checkout_for(bases, base, pool) : NULL;
	g_hash_table_insert(bases->by_base, (void *)base, fetched);
}

/* Checks out the bases of the plans from first on. */
static bool fetch_from(struct remote_bases *bases, struct engine *engine,
		       const struct scan *scan, unsigned first, GError **error)
{
	GThreadPool *pool = NULL;

	for (unsigned i = first; i < scan->dirs->len; i++) {
		const struct scanned_dir *dir = scan->dirs->pdata[i];
		const GPtrArray *list = dir->plan->remote_bases;
		if (list->len == 0)
			continue;

		if (!bases->scratch)
			bases->scratch =
				scratch_new(engine_cache_path(engine), error);
		if (!bases->scratch)
			return false;
		pool = pool
			       ?: g_thread_pool_new(run_checkout, engine,
						    MAX_UNDER_WAY, false, NULL);
		for (unsigned k = 0; k < list->len; k++)
			start(bases, list->pdata[k], pool);
	}
	if (pool)
		g_thread_pool_free(pool, false, true);
	return true;
}

/* A HelmRelease names a chart, and anything else a kustomization. */
static void scan_bases(const struct remote_bases *bases, struct scan *scan,
		       const struct plan *plan)
{
	enum plan_kind kind =
		plan->kind == PLAN_FLUX ? PLAN_HELM : PLAN_KUSTOMIZE;

	for (unsigned i = 0; i < plan->remote_bases->len; i++) {
		const struct remote_base *base = plan->remote_bases->pdata[i];
		struct fetched_base *fetched =
			g_hash_table_lookup(bases->by_base, base);
		const struct checkout *checkout = fetched->checkout;

		if (checkout && !checkout->error &&
		    !(kind == PLAN_HELM &&
		      g_str_has_suffix(base->path, ".tgz")))
			scan_add_base(scan, checkout->path, base->path, kind,
				      &fetched->error);
	}
}

struct remote_bases *remote_bases_fetch(struct engine *engine,
					struct scan *scan, GError **error)
{
	g_autoptr(remote_bases_t) bases = g_new0(struct remote_bases, 1);

	bases->checkouts = g_hash_table_new_full(
		g_str_hash, g_str_equal, g_free, (GDestroyNotify)checkout_free);
	bases->by_base =
		g_hash_table_new_full(NULL, NULL, NULL, fetched_base_free);

	/* A cycle ends, since a scan plans each directory only once. */
	for (unsigned done = 0; done < scan->dirs->len;) {
		unsigned count = scan->dirs->len;

		if (!fetch_from(bases, engine, scan, done, error))
			return NULL;
		for (; done < count; done++)
			scan_bases(
				bases, scan,
				((struct scanned_dir *)scan->dirs->pdata[done])
					->plan);
	}
	return g_steal_pointer(&bases);
}

void remote_bases_free(struct remote_bases *bases)
{
	if (!bases)
		return;
	g_hash_table_unref(bases->by_base);
	g_hash_table_unref(bases->checkouts);
	scratch_free(bases->scratch);
	g_free(bases);
}

const struct fetched_base *remote_bases_get(const struct remote_bases *bases,
					    const struct remote_base *base)
{
	return g_hash_table_lookup(bases->by_base, base);
}

char *remote_bases_url(const struct remote_bases *bases,
		       const struct worktree *tree, const char *file)
{
	GHashTableIter iterator;
	void *value;

	g_hash_table_iter_init(&iterator, bases->checkouts);
	while (g_hash_table_iter_next(&iterator, NULL, &value)) {
		const struct checkout *checkout = value;
		if (strcmp(checkout->path, tree->path) != 0)
			continue;

		g_autofree char *shown = url_redact(checkout->base->remote);
		return g_strdup_printf("%s//%s?ref=%s", shown, file,
				       checkout->base->ref);
	}
	return NULL;
}
