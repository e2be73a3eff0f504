#include "fetch/worker/plan/plan_lock.h"

#include "base/guard.h"
#include "base/path.h"
#include "base/url.h"
#include "base/version.h"
#include "fetch/protocol/lockfile.h"
#include "fetch/protocol/lockfile_path.h"
#include "fetch/worker/plan/local_chart.h"
#include "fetch/worker/plan/planner.h"

#include <string.h>

/* Every plan of a tree has the same lock, so the latest one stays parsed. */
static GMutex latest_lock;
static GBytes *latest_bytes;
static GPtrArray *latest;

static GPtrArray *parse(const char *path, GBytes *bytes, GError **error)
{
	guard(&latest_lock);
	if (latest && g_bytes_equal(latest_bytes, bytes))
		return g_ptr_array_ref(latest);

	GPtrArray *lock = lockfile_parse(path, bytes, error);
	if (!lock)
		return NULL;

	/* bytes is a part of the whole call, which is not to be kept. */
	g_clear_pointer(&latest_bytes, g_bytes_unref);
	g_clear_pointer(&latest, g_ptr_array_unref);
	latest_bytes = g_bytes_new(g_bytes_get_data(bytes, NULL),
				   g_bytes_get_size(bytes));
	latest = g_ptr_array_ref(lock);
	return lock;
}

/* A link to nothing counts too: it is a lock that cannot be read. */
static bool exists(const char *path, void *snapshot)
{
	const struct file_result *file =
		snapshot_ask(snapshot, ASK_MANIFEST, path);
	if (file->type != FILE_MISSING)
		return true;
	if (!file->path || g_str_equal(file->path, path))
		return false;

	g_autofree char *parent = path_parent(path);
	const char *real = snapshot_ask(snapshot, ASK_TYPE, parent)->path;
	g_autofree char *plain = real ? path_child(real, LOCKFILE_NAME) : NULL;
	return plain && !g_str_equal(file->path, plain);
}

/* Returns NULL with no error if there is no lock, or that is not yet known. */
static GPtrArray *load(struct snapshot *snapshot, const char *directory,
		       GError **error)
{
	/* Until the answer is there, a git work tree is the better guess. */
	bool is_git = snapshot_ask(snapshot, ASK_TYPE, ".git")->type !=
			      FILE_MISSING ||
		      !snapshot_is_complete(snapshot);
	g_autofree char *path =
		lockfile_path_in_tree(directory, is_git, exists, snapshot);
	if (!path)
		return NULL;

	const struct file_result *file =
		snapshot_ask(snapshot, ASK_MANIFEST, path);
	return file_result_expect(file, FILE_REGULAR, path, error)
		       ? parse(path, file->bytes, error)
		       : NULL;
}

/*
 * "helm dependency build" writes a Chart.lock if there is none, with whatever
 * is newest. That must not take a range out of the lock. Returns why, or NULL.
 */
static char *check_chart_lock(const GPtrArray *lock,
			      const struct chart_decl *decl)
{
	const struct request declared = { decl->request->repository, decl->name,
					  decl->version,
					  .selection = SELECT_DEPENDENCY };
	g_autoptr(lock_entry_t) key = lock_entry_new(&declared);
	const struct lock_entry *entry = lockfile_get(lock, key);
	if (!entry)
		return NULL;

	const char *file = g_str_has_suffix(decl->file, "Chart.yaml")
				   ? "Chart.lock"
				   : "requirements.lock";
	return g_strdup_printf(
		"%s has %s %s, but " LOCKFILE_NAME " has %s for \"%s\". Delete "
		"%s to keep that, or run \"chartfs lock\" to move it",
		file, decl->name, decl->request->version, entry->version,
		entry->wanted, file);
}

static void lock_request(const struct plan *plan, struct snapshot *snapshot,
			 const struct chart_decl *decl)
{
	g_autofree char *directory = plan_layout(plan) == LAYOUT_NONE
					     ? path_parent(decl->file)
					     : g_strdup(plan->directory);
	g_autoptr(GError) fault = NULL;
	g_autoptr(GPtrArray) lock = load(snapshot, directory, &fault);

	if (lock || fault)
		lockfile_apply(lock, fault, decl->request);
	if (plan->locked && decl->request->lock.is_missing)
		decl->request->lock.fault = check_chart_lock(lock, decl);
	/* No lock is expected to have what a command line names. */
	decl->request->lock.is_missing &= plan->kind != PLAN_REFERENCE;
}

static bool is_remote(const struct chart_decl *decl)
{
	return decl->repository && !g_str_has_prefix(decl->repository, "file:");
}

/*
 * The entry that an archive of a dependency has to match, or NULL. Helm itself
 * may have downloaded one that has no request, from an "@name" that is unknown.
 */
static const struct lock_entry *find_entry(const GPtrArray *lock,
					   const struct chart_decl *decl,
					   const struct vendored_chart *archive)
{
	if (!is_remote(decl))
		return NULL;

	const struct request declared = { decl->repository, decl->name,
					  decl->version,
					  .selection = SELECT_DEPENDENCY };
	g_autoptr(lock_entry_t) key =
		lock_entry_new(decl->request ?: &declared);
	if (!strstr(key->source, "://"))
		g_clear_pointer(&key->source, g_free);

	const struct lock_entry *by_range = lockfile_find(lock, key);
	g_free(key->wanted);
	key->wanted = g_strdup(archive->version);

	/* Without a request, a Chart.lock may have chosen another version. */
	const struct lock_entry *by_version = lockfile_find(lock, key);
	const struct lock_entry *entry =
		decl->request ? by_range ?: by_version : by_version ?: by_range;

	/* No two packagings of a chart from git have the same digest. */
	return entry && !lock_entry_commit(entry) ? entry : NULL;
}

/* Why the lock rules out an archive in charts/, or NULL. */
static char *check_archive(const struct plan *plan, const GPtrArray *lock,
			   const struct vendored_chart *archive)
{
	const struct lock_entry *unmet = NULL;

	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];
		if (!g_str_equal(decl->name, archive->name))
			continue;
		if (decl->request && decl->request->lock.fault)
			return g_strdup(decl->request->lock.fault);

		const struct lock_entry *entry =
			find_entry(lock, decl, archive);
		if (entry ? digest_matches(entry->pin, &archive->digest)
			  : version_satisfies(archive->version,
					      decl->version ?: "*"))
			return NULL;
		unmet = entry ?: unmet;
	}
	if (!unmet)
		return NULL;

	g_autofree char *charts = path_child(plan->directory, "charts");
	return g_strdup_printf(
		"%s/%s has the digest " LOCK_DIGEST "%s, but " LOCKFILE_NAME
		" has %s for %s %s. To fix: delete that file",
		charts, archive->file, digest_hex(&archive->digest).text,
		unmet->pin, unmet->name, unmet->version);
}

static bool has_remote(const struct plan *plan, const char *name)
{
	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];

		if (is_remote(decl) && g_str_equal(decl->name, name))
			return true;
	}
	return false;
}

/* "helm dependency build" leaves real files, which the lock must hold too. */
static char *check_archives(const struct plan *plan, struct snapshot *snapshot)
{
	for (unsigned i = 0; i < plan->vendored_charts->len; i++) {
		const struct vendored_chart *archive =
			plan->vendored_charts->pdata[i];
		if (archive->unpacked || !has_remote(plan, archive->name))
			continue;

		g_autoptr(GError) error = NULL;
		g_autoptr(GPtrArray) lock =
			load(snapshot, plan->directory, &error);
		if (!lock)
			return error ? g_strdup(error->message) : NULL;

		char *fault = check_archive(plan, lock, archive);
		if (fault)
			return fault;
	}
	return NULL;
}

static void apply(struct plan *plan, struct snapshot *snapshot)
{
	for (unsigned i = 0; i < plan->decls->len; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];

		if (decl->request && !decl->is_index)
			lock_request(plan, snapshot, decl);
	}
	plan->lock_fault = check_archives(plan, snapshot);
}

/* A file:// dependency is packaged with whatever its own charts/ holds. */
static char *check_packaged(const struct plan *plan, struct snapshot *snapshot,
			    const struct job *job,
			    const struct chart_decl *decl)
{
	g_autofree char *directory =
		snapshot_join(snapshot, plan->directory,
			      decl->repository + strlen(FILE_SCHEME));
	g_autoptr(GError) fault = NULL;
	g_autoptr(GPtrArray) lock =
		directory ? load(snapshot, directory, &fault) : NULL;
	if (!lock && !fault)
		return NULL;

	/* Even a plan that is refused lists its archives. */
	g_autoptr(plan_t) inner = plan_new(PLAN_HELM, directory);
	g_autoptr(GError) refusal = NULL;
	plan_helm(inner, snapshot, job, &refusal);
	apply(inner, snapshot);
	return g_steal_pointer(&inner->lock_fault);
}

void plan_lock_apply(struct plan *plan, struct snapshot *snapshot,
		     const struct job *job)
{
	apply(plan, snapshot);
	for (unsigned i = 0; i < plan->decls->len && !plan->lock_fault; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];

		if (decl->packaged)
			plan->lock_fault =
				check_packaged(plan, snapshot, job, decl);
	}
}
