#include "fs/projection/pulls.h"

#include "base/guard.h"
#include "base/path.h"
#include "base/timing.h"
#include "fs/fuse/caller.h"
#include "fs/state/record.h"

#include <stdatomic.h>

/* Bounds memory when a blind mount takes a large checkout for a build. */
#define MAX_PATHS 16384

struct pull {
	pid_t process;
	char *project;
	int64_t started;
};

/* What has lately happened at one path. */
struct history {
	GArray *pulls;
	int64_t removed; /* when its directory was last deleted, or 0 */
	struct record *record;
};

/* A RECORD_PULLS: the path, removed, and each pull's fields. */
#define HISTORY_TYPE "(ayxa(iayx))"

/* The one RECORD_WATCHED: blind_watch_end, and the watched processes. */
#define WATCHED_TYPE "(xai)"

struct pulls {
	atomic_bool watches_none;

	GMutex lock;	     /* guards the rest */
	GHashTable *watched; /* processes other than 0 */
	int64_t blind_watch_end;
	struct record *watched_record;
	GHashTable *by_path; /* to a struct history */
};

static void pull_clear(void *data)
{
	struct pull *pull = data;

	g_free(pull->project);
}

static void history_free(void *data)
{
	struct history *history = data;

	record_drop(&history->record);
	g_array_unref(history->pulls);
	g_free(history);
}

struct pulls *pulls_new(void)
{
	struct pulls *pulls = g_new0(struct pulls, 1);

	pulls->watches_none = true;
	g_mutex_init(&pulls->lock);
	pulls->watched = g_hash_table_new(NULL, NULL);
	pulls->by_path = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
					       history_free);
	return pulls;
}

void pulls_free(struct pulls *pulls)
{
	g_hash_table_unref(pulls->by_path);
	g_hash_table_unref(pulls->watched);
	g_mutex_clear(&pulls->lock);
	g_free(pulls);
}

static void save_watched_locked(struct pulls *pulls)
{
	GVariantBuilder processes;
	GHashTableIter all;

	g_variant_builder_init(&processes, G_VARIANT_TYPE("ai"));
	g_hash_table_iter_init(&all, pulls->watched);
	for (void *process; g_hash_table_iter_next(&all, &process, NULL);)
		g_variant_builder_add(&processes, "i",
				      GPOINTER_TO_INT(process));
	record_write_value(&pulls->watched_record, RECORD_WATCHED, 0,
			   g_variant_new(WATCHED_TYPE, pulls->blind_watch_end,
					 &processes));
}

void pulls_watch(struct pulls *pulls, pid_t process)
{
	guard(&pulls->lock);
	if (!process)
		pulls->blind_watch_end =
			g_get_monotonic_time() + BUILD_DURATION;
	if (!process ||
	    g_hash_table_add(pulls->watched, GINT_TO_POINTER(process)))
		save_watched_locked(pulls);
	pulls->watches_none = false;
}

bool pulls_watches(struct pulls *pulls, pid_t process)
{
	guard(&pulls->lock);
	if (!process)
		return g_get_monotonic_time() < pulls->blind_watch_end;
	return g_hash_table_contains(pulls->watched, GINT_TO_POINTER(process));
}

bool pulls_watches_none(const struct pulls *pulls)
{
	return pulls->watches_none;
}

static struct pull *pull_at(const struct history *history, unsigned index)
{
	return &g_array_index(history->pulls, struct pull, index);
}

/* Drops the pulls that have ended. */
static void prune(struct history *history)
{
	int64_t oldest = g_get_monotonic_time() - PULL_TIMEOUT;

	for (unsigned i = history->pulls->len; i-- > 0;)
		if (pull_at(history, i)->started < oldest ||
		    !process_may_be_running(pull_at(history, i)->process))
			g_array_remove_index_fast(history->pulls, i);
}

/* NULL if the table is full. */
static struct history *get_locked(struct pulls *pulls, const char *path)
{
	struct history *history = g_hash_table_lookup(pulls->by_path, path);

	if (!history && g_hash_table_size(pulls->by_path) < MAX_PATHS) {
		history = g_new0(struct history, 1);
		history->pulls = g_array_new(false, false, sizeof(struct pull));
		g_array_set_clear_func(history->pulls, pull_clear);
		g_hash_table_insert(pulls->by_path, g_strdup(path), history);
	}
	return history;
}

static void save_history(struct history *history, const char *path)
{
	GVariantBuilder all;

	g_variant_builder_init(&all, G_VARIANT_TYPE("a(iayx)"));
	for (unsigned i = 0; i < history->pulls->len; i++) {
		const struct pull *pull = pull_at(history, i);

		g_variant_builder_add(&all, "(i^ayx)", pull->process,
				      pull->project, pull->started);
	}
	record_write_value(
		&history->record, RECORD_PULLS, 0,
		g_variant_new("(^ayxa(iayx))", path, history->removed, &all));
}

static void restore_history_locked(struct pulls *pulls, struct record *record)
{
	g_autoptr(GVariant) saved = record_value(record, HISTORY_TYPE);
	g_autoptr(GVariantIter) all = NULL;
	const char *path;
	int64_t removed;
	g_variant_get(saved, "(^&ayxa(iayx))", &path, &removed, &all);

	struct history *history = get_locked(pulls, path);
	history->removed = removed;
	history->record = record;
	for (struct pull pull;
	     g_variant_iter_next(all, "(i^ayx)", &pull.process, &pull.project,
				 &pull.started);)
		g_array_append_val(history->pulls, pull);
}

static void restore_watched_locked(struct pulls *pulls, struct record *record)
{
	g_autoptr(GVariant) saved = record_value(record, WATCHED_TYPE);
	g_autoptr(GVariantIter) processes = NULL;

	g_variant_get(saved, WATCHED_TYPE, &pulls->blind_watch_end, &processes);
	for (pid_t process; g_variant_iter_next(processes, "i", &process);)
		g_hash_table_add(pulls->watched, GINT_TO_POINTER(process));
	pulls->watched_record = record;
	pulls->watches_none = false;
}

void pulls_restore(struct pulls *pulls)
{
	g_autoptr(GPtrArray) histories = records_take(RECORD_PULLS);
	g_autoptr(GPtrArray) watched = records_take(RECORD_WATCHED);

	guard(&pulls->lock);
	for (unsigned i = 0; i < MIN(histories->len, MAX_PATHS); i++)
		restore_history_locked(pulls, histories->pdata[i]);
	if (watched->len > 0)
		restore_watched_locked(pulls, watched->pdata[0]);
}

void pulls_begin(struct pulls *pulls, pid_t process, const char *project,
		 const char *path)
{
	int64_t now = g_get_monotonic_time();

	guard(&pulls->lock);
	struct history *history = get_locked(pulls, path);
	if (!history)
		return;

	prune(history);
	for (unsigned i = 0; i < history->pulls->len; i++) {
		struct pull *earlier = pull_at(history, i);

		if (earlier->process != process ||
		    !g_str_equal(earlier->project, project))
			continue;
		if (earlier->started < history->removed) {
			earlier->started = now;
			save_history(history, path);
		}
		return;
	}

	const struct pull pull = { process, g_strdup(project), now };
	g_array_append_val(history->pulls, pull);
	save_history(history, path);
}

/* A project of NULL stands for any. */
static bool has_pull_since(struct history *history, const char *project,
			   int64_t time)
{
	prune(history);
	for (unsigned i = 0; i < history->pulls->len; i++)
		if (pull_at(history, i)->started >= time &&
		    (!project ||
		     g_str_equal(pull_at(history, i)->project, project)))
			return true;
	return false;
}

static bool may_write_locked(struct pulls *pulls, const char *project,
			     const char *directory, const char *path)
{
	const struct history *own = g_hash_table_lookup(pulls->by_path, path);
	g_autofree char *above = g_strdup(path);

	/* What holds the kustomization was missing before it could be built. */
	while (!path_contains(above, directory)) {
		struct history *history =
			g_hash_table_lookup(pulls->by_path, above);
		if (history &&
		    has_pull_since(history, project, own ? own->removed : 0))
			return true;

		g_autofree char *child = above;
		above = path_parent(child);
	}
	return false;
}

bool pulls_may_write(struct pulls *pulls, const char *project,
		     const char *directory, const char *path)
{
	guard(&pulls->lock);
	return may_write_locked(pulls, project, directory, path);
}

void pulls_note_removal(struct pulls *pulls, const char *path)
{
	guard(&pulls->lock);
	struct history *history = may_write_locked(pulls, NULL, "", path)
					  ? get_locked(pulls, path)
					  : NULL;

	if (history) {
		history->removed = g_get_monotonic_time();
		save_history(history, path);
	}
}

static gboolean has_exited(void *process, void *value G_GNUC_UNUSED,
			   void *data G_GNUC_UNUSED)
{
	return !process_may_be_running(GPOINTER_TO_INT(process));
}

static gboolean is_over(void *path G_GNUC_UNUSED, void *value,
			void *data G_GNUC_UNUSED)
{
	struct history *history = value;

	prune(history);
	return history->pulls->len == 0 &&
	       (!history->removed ||
		g_get_monotonic_time() - history->removed > PULL_TIMEOUT);
}

void pulls_sweep(struct pulls *pulls)
{
	guard(&pulls->lock);
	g_hash_table_foreach_remove(pulls->watched, has_exited, NULL);
	g_hash_table_foreach_remove(pulls->by_path, is_over, NULL);
	pulls->watches_none = g_hash_table_size(pulls->watched) == 0 &&
			      g_get_monotonic_time() >= pulls->blind_watch_end;
}
