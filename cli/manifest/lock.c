/* chartfs lock: write or check the chartfs.lock of a work tree. */
#include "base/error.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "cli/manifest/lock_changes.h"
#include "fetch/client/batch.h"
#include "fetch/protocol/advice.h"
#include "fetch/protocol/lockfile_path.h"

#include <stdio.h>
#include <string.h>

static gboolean update;
static gboolean check;

static const GOptionEntry entries[] = {
	{ "update", 0, 0, G_OPTION_ARG_NONE, &update,
	  "Resolve the charts called NAME again, or all of them", NULL },
	{ "check", 0, 0, G_OPTION_ARG_NONE, &check,
	  "Make no request; fail if the lock would change", NULL },
	G_OPTION_ENTRY_NULL,
};

static const struct usage usage = {
	.operands = "[PATH...] | --update [NAME...]",
	.summary =
		"Pin the charts of every manifest at or below PATH (default: the whole\n"
		"work tree) in " LOCKFILE_NAME
		", which builds then obey. An entry stays as it is\n"
		"until it is updated, or no manifest declares it.",
	.example = "chartfs lock --update ingress-nginx",
	.entries = entries,
	.max_operands = -1,
	.reports = true,
};

struct locking {
	char *path;   /* of the lock, which need not exist */
	char *root;   /* its directory */
	char **names; /* the charts to update, or NULL for any */
	GHashTable *seen_names;
	GPtrArray *old;
	GPtrArray *new;
	int64_t started;
	unsigned faults;
};

static void locking_clear(struct locking *self)
{
	g_free(self->path);
	g_free(self->root);
	g_hash_table_unref(self->seen_names);
	g_clear_pointer(&self->old, g_ptr_array_unref);
	g_ptr_array_unref(self->new);
}

typedef struct locking locking_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(locking_t, locking_clear)

/*
 * The directory of the lock for path, whether or not there is one yet. Outside
 * git, a new lock goes in fallback.
 */
static char *root_for(const char *path, const char *fallback)
{
	char *git_root = NULL;
	g_autofree char *lock = lockfile_path(path, &git_root);

	if (git_root)
		return git_root;
	return lock ? g_path_get_dirname(lock) : g_strdup(fallback);
}

static bool open_lock(struct locking *self, char **paths, GError **error)
{
	g_autofree char *here = realpath(".", NULL);

	self->root = root_for(*paths ?: ".", here ?: "/");
	self->path = g_build_filename(self->root, LOCKFILE_NAME, NULL);
	for (; *paths; paths++) {
		g_autofree char *real = realpath(*paths, NULL);
		g_autofree char *root = root_for(*paths, self->root);

		if (!real)
			return fail_errno(error, "cannot read %s", *paths);
		if (!g_str_equal(root, self->root) ||
		    !path_contains(root, real))
			return fail(
				error, CHARTFS_ERROR_INVALID,
				"%s would not hold for %s; run \"chartfs lock\" there",
				self->path, *paths);
	}

	self->old = g_file_test(self->path,
				G_FILE_TEST_EXISTS | G_FILE_TEST_IS_SYMLINK)
			    ? lockfile_read(self->path, error)
			    : lockfile_new();
	return self->old != NULL;
}

/* False for a manifest in a submodule, say, which obeys a lock of its own. */
static bool is_ours(const struct locking *self, const struct scanned_dir *dir,
		    const struct chart_decl *decl)
{
	const char *inside = decl && plan_layout(dir->plan) == LAYOUT_NONE
				     ? decl->file
				     : dir->plan->directory;
	g_autofree char *path = g_build_filename(dir->tree->path, inside, NULL);
	g_autofree char *root = root_for(path, self->root);

	return g_str_equal(root, self->root) && path_contains(root, path);
}

static void report(const struct locking *self, enum log_level level,
		   const struct scanned_dir *dir, const struct chart_decl *decl,
		   const char *text)
{
	g_autofree char *file =
		g_build_filename(dir->tree->path, decl->file, NULL);

	log_write(level, "%s:%u: %s", path_below(self->root, file) ?: file,
		  decl->line, text);
}

static void report_unlocked(const struct locking *self,
			    const struct scanned_dir *dir,
			    const struct chart_decl *decl, const char *why)
{
	g_autofree char *text =
		g_strdup_printf("%s is not locked: %s",
				*decl->name ? decl->name : "a chart", why);

	report(self, LOG_LEVEL_WARNING, dir, decl, text);
}

static void report_fault(struct locking *self, const struct scanned_dir *dir,
			 const struct chart_decl *decl, const char *text)
{
	report(self, LOG_LEVEL_ERROR, dir, decl, text);
	self->faults++;
}

/* The old entry that holds for a declaration, with the key that it is to have.
 */
static struct lock_entry *find_old(const struct locking *self,
				   const struct chart_decl *decl)
{
	g_autoptr(lock_entry_t) key = lock_entry_new(decl->request);
	const struct lock_entry *found = lockfile_find(self->old, key);
	if (!found)
		return NULL;

	/* A Chart.lock that a build has left behind must not change the lock.
	 */
	const struct request written = { decl->request->repository,
					 decl->request->name, decl->version,
					 .devel = decl->request->devel };
	g_autoptr(lock_entry_t) range = lock_entry_new(&written);
	const struct lock_entry *by_range = lockfile_get(self->old, range);
	if (!lockfile_get(self->old, key) && by_range &&
	    lock_entry_agrees(by_range, found))
		return lock_entry_copy(by_range);

	struct lock_entry *entry = lock_entry_copy(found);
	g_free(entry->wanted);
	entry->wanted = g_steal_pointer(&key->wanted);
	return entry;
}

static bool is_named(const struct locking *self, const char *name)
{
	return !self->names || g_strv_contains((void *)self->names, name);
}

/* A vendored chart is locked too, if its origin still has it. */
static bool is_vendored(const struct scanned_dir *dir,
			const struct chart_decl *decl)
{
	return decl->path ? scan_is_real(dir->tree, decl->path)
			  : plan_find_vendored(dir->plan, decl) != NULL;
}

/* Keeps the declaration's entry, or marks its request as wanting a new one. */
static void consider(struct locking *self, const struct scanned_dir *dir,
		     const struct chart_decl *decl)
{
	struct request *request = decl->request;
	if (!request) {
		const char *why = decl->refusal ?: dir->plan->refusal;

		if (decl->invalid)
			report_fault(self, dir, decl, why);
		else if (decl->refusal ||
			 (why && decl->repository && !decl->packaged))
			report_unlocked(self, dir, decl, why);
		return;
	}

	struct lock_entry *old = update ? NULL : find_old(self, decl);
	if (old) {
		lockfile_add(self->new, old, NULL);
	} else if (check && decl->any_artifact) {
		report_unlocked(self, dir, decl, "it may be no chart");
	} else if (check && is_vendored(dir, decl)) {
		report_unlocked(self, dir, decl,
				"its copy in the work tree is used");
	} else if (check) {
		g_autofree char *advice = advice_not_locked(request);

		report_fault(self, dir, decl, advice);
	} else {
		request_lock_clear(&request->lock);
		request->lock.wants_entry = true;
		request->not_before = self->started;
	}
}

static void consider_dir(struct locking *self, const struct scanned_dir *dir)
{
	const struct plan *plan = dir->plan;
	const char *fault = plan->invalid ? plan->refusal : NULL;

	if (check && !fault)
		fault = plan->lock_fault;
	if (fault && is_ours(self, dir, NULL)) {
		log_error("%s", fault);
		self->faults++;
	}
	for (unsigned i = 0; i < plan->decls->len && !plan->invalid; i++) {
		const struct chart_decl *decl = plan->decls->pdata[i];
		char *name = g_strndup(decl->name, strcspn(decl->name, ":@"));

		g_hash_table_add(self->seen_names, name);
		if (!is_named(self, name))
			continue;
		if (is_ours(self, dir, decl))
			consider(self, dir, decl);
		else if (decl->request && decl->request->lock.entry == NULL)
			report_unlocked(self, dir, decl,
					"it lies in another work tree; run "
					"\"chartfs lock\" there");
	}
}

static void keep(struct locking *self, const struct lock_entry *old)
{
	if (!lockfile_get(self->new, old))
		lockfile_add(self->new, lock_entry_copy(old), NULL);
}

/*
 * Keeps the entries of manifests that were not considered. If one of those is
 * invalid, there is no telling which entries it needs.
 */
static void keep_others(struct locking *self, const struct scan *everything)
{
	bool keeps_all = false;

	for (unsigned i = 0; i < everything->dirs->len; i++) {
		const struct scanned_dir *dir = everything->dirs->pdata[i];

		keeps_all |= dir->plan->invalid && is_ours(self, dir, NULL);
		for (unsigned k = 0; k < dir->plan->decls->len; k++) {
			const struct chart_decl *decl =
				dir->plan->decls->pdata[k];
			g_autoptr(lock_entry_t) old =
				decl->request && is_ours(self, dir, decl)
					? find_old(self, decl)
					: NULL;

			if (old)
				keep(self, old);
		}
	}
	for (unsigned i = 0; keeps_all && i < self->old->len; i++)
		keep(self, self->old->pdata[i]);
}

static void keep_unnamed(struct locking *self)
{
	for (unsigned i = 0; i < self->old->len; i++) {
		const struct lock_entry *old = self->old->pdata[i];

		if (!is_named(self, old->name))
			keep(self, old);
	}
	for (char **name = self->names; *name; name++) {
		if (!g_hash_table_contains(self->seen_names, *name)) {
			log_error("no manifest declares a chart called %s",
				  *name);
			self->faults++;
		}
	}
}

static bool wants_entry(const struct scanned_dir *dir G_GNUC_UNUSED,
			const struct chart_decl *decl)
{
	return decl->request->lock.wants_entry;
}

static bool add_entry(struct locking *self, const struct outcome *outcome,
		      GError **error)
{
	struct lock_entry *entry =
		lock_entry_parse(outcome->lock_entry ?: "", error);
	if (!entry)
		return false;

	/* A range and a version that are spelled alike share the first's entry.
	 */
	if (lockfile_get(self->new, entry)) {
		lock_entry_free(entry);
		return true;
	}

	g_autofree char *fix = advice_update_lock(entry->name);
	bool added = lockfile_add(self->new, entry, error);
	error_set_step(error, STEP_ARCHIVE, fix);
	return added;
}

static void take_outcome(struct locking *self, const struct scanned_dir *dir,
			 const struct chart_decl *decl,
			 const struct outcome *outcome)
{
	g_autoptr(GError) error = NULL;
	if (outcome->chart && add_entry(self, outcome, &error))
		return;

	const GError *cause = error ?: outcome->error;
	if (decl->any_artifact && strstr(cause->message, NOT_A_CHART))
		return;

	g_autoptr(lock_entry_t) old = find_old(self, decl);
	if (!error && !old && is_vendored(dir, decl)) {
		report_unlocked(self, dir, decl, cause->message);
		return;
	}

	g_autofree char *fix = advice_fix(decl->request->repository, cause);
	g_autofree char *text = g_strdup_printf(
		"%s: %s. To fix: %s", decl->name, cause->message, fix);
	report_fault(self, dir, decl, text);
}

static void resolve(struct locking *self, struct engine *engine,
		    const struct scan *scan)
{
	const struct batch_options how = { wants_entry, .describes_only = true,
					   .lists_tags = true };
	g_autoptr(batch_t) batch = batch_fetch(engine, scan, &how);

	for (unsigned i = 0; i < scan->dirs->len; i++) {
		const struct scanned_dir *dir = scan->dirs->pdata[i];

		for (unsigned k = 0; k < dir->plan->decls->len; k++) {
			const struct chart_decl *decl =
				dir->plan->decls->pdata[k];
			const struct outcome *outcome =
				batch_outcome(batch, decl);

			if (outcome)
				take_outcome(self, dir, decl, outcome);
		}
	}
}

/* Fills in self->new. Faults of single charts are logged and counted. */
static bool compose(struct locking *self, struct engine *engine, char **paths,
		    GError **error)
{
	char *whole[] = { self->root, NULL };
	g_autoptr(scan_t) everything = scan_new(engine, whole, SCAN_ALL, error);
	g_autoptr(scan_t) part =
		everything && *paths ? scan_new(engine, paths, SCAN_ALL, error)
				     : NULL;
	const struct scan *scan = *paths ? part : everything;
	if (!scan)
		return false;

	for (unsigned i = 0; i < scan->dirs->len; i++)
		consider_dir(self, scan->dirs->pdata[i]);
	if (self->names)
		keep_unnamed(self);
	else if (!update)
		keep_others(self, everything);
	if (!self->faults)
		resolve(self, engine, scan);
	return true;
}

static bool write_lock(const struct locking *self, GError **error)
{
	g_autofree char *text = lockfile_format(self->new);
	g_autofree char *target = realpath(self->path, NULL);

	return g_file_set_contents(target ?: self->path, text, -1, error);
}

/* --check has already told of each chart that the lock lacks. */
static void report_stale(struct locking *self, const GArray *changes)
{
	for (unsigned i = 0; i < changes->len; i++) {
		const struct lock_change *change =
			&g_array_index(changes, struct lock_change, i);
		const struct lock_entry *key = change->key;

		if (change->old)
			log_error(
				LOCKFILE_NAME
				":%u: no manifest declares %s \"%s\"; run \"chartfs lock\"",
				key->line, key->name, key->wanted);
		else
			log_error(LOCKFILE_NAME
				  " lacks %s \"%s\"; run \"chartfs lock\"",
				  key->name, key->wanted);
		self->faults++;
	}
}

static int finish(struct locking *self, bool as_json)
{
	g_autoptr(GArray) changes = lock_changes_new(self->old, self->new);
	g_autoptr(GError) error = NULL;

	if (check)
		report_stale(self, changes);
	if (self->faults && !check)
		log_error("%u failed, so " LOCKFILE_NAME " is unchanged",
			  self->faults);
	if (self->faults)
		return EXIT_FAILURE;
	if (changes->len > 0 && !write_lock(self, &error))
		return command_failed(error);

	if (as_json)
		lock_changes_print_json(changes);
	else if (changes->len > 0)
		lock_changes_print(changes);
	else if (self->new->len > 0)
		puts(LOCKFILE_NAME " is up to date.");
	else
		puts("There is no chart to lock. Looked for " SCAN_SUBJECTS
		     ".");
	return EXIT_SUCCESS;
}

int command_lock(int argc, char **argv)
{
	g_auto(options_t) options = options_parse(&usage, argc, argv);
	if (update && check)
		return usage_error("--check and --update exclude each other");

	char **paths = update ? (char *[]){ NULL } : options.operands;
	g_auto(locking_t) self = {
		.names = update && *options.operands ? options.operands : NULL,
		.seen_names = text_set_new(),
		.new = lockfile_new(),
		.started = g_get_real_time(),
	};
	g_autoptr(GError) error = NULL;
	g_autoptr(engine_t) engine =
		open_lock(&self, paths, &error)
			? options_open_engine(&options, check,
					      SLOW_TRANSFERS_AWAIT, &error)
			: NULL;
	if (!engine || !compose(&self, engine, paths, &error))
		return command_failed(error);
	return finish(&self, options.json);
}
