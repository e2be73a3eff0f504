#include "cli/csi/volume_table.h"

#include "base/error.h"
#include "base/guard.h"
#include "base/log.h"
#include "base/text.h"
#include "base/timing.h"
#include "cli/csi/target.h"
#include "fetch/client/thread_pool.h"
#include "fs/mount/mountpoint.h"

struct volume_table {
	const struct driver_settings *settings;
	struct thread_pool *repairs; /* of claimed volumes */

	GMutex lock; /* guards the rest; never held across a wait */
	GCond released;
	GHashTable *volumes; /* struct volume *, by key */
	GHashTable *claimed; /* the keys on which a thread works */
	bool is_paused;
};

/* Waits until no other thread works on key. Returns its volume, or NULL. */
static struct volume *claim(struct volume_table *table, const char *key)
{
	guard(&table->lock);
	while (g_hash_table_contains(table->claimed, key))
		g_cond_wait(&table->released, &table->lock);
	g_hash_table_add(table->claimed, g_strdup(key));
	return g_hash_table_lookup(table->volumes, key);
}

static void release(struct volume_table *table, const char *key)
{
	guard(&table->lock);
	g_hash_table_remove(table->claimed, key);
	g_cond_broadcast(&table->released);
}

static void await_releases(struct volume_table *table)
{
	guard(&table->lock);
	while (g_hash_table_size(table->claimed) > 0)
		g_cond_wait(&table->released, &table->lock);
}

static void set_paused(struct volume_table *table, bool is_paused)
{
	guard(&table->lock);
	table->is_paused = is_paused;
}

static void add(struct volume_table *table, struct volume *volume)
{
	guard(&table->lock);
	g_hash_table_insert(table->volumes, volume->key, volume);
}

/* Frees a claimed volume, whose mount is gone. */
static void drop(struct volume_table *table, struct volume *volume)
{
	volume_await_stop(volume, g_get_monotonic_time() + VOLUME_END_TIMEOUT);

	guard(&table->lock);
	g_hash_table_remove(table->volumes, volume->key);
}

static GList *list_volumes(struct volume_table *table)
{
	guard(&table->lock);
	return g_hash_table_get_values(table->volumes);
}

/* Takes the claimed volume of key, which may be NULL. */
static bool remove_claimed(struct volume_table *table, const char *key,
			   struct volume *volume, GError **error)
{
	bool success = target_remove(table->settings, key, error);

	if (volume)
		drop(table, volume);
	volume_remove_files(table->settings, key);
	return success;
}

struct repair_job {
	struct volume_table *table;
	struct volume *volume;
};

static void repair(void *data)
{
	g_autofree struct repair_job *job = data;
	struct volume_table *table = job->table;
	struct volume *volume = job->volume;
	g_autofree char *key = g_strdup(volume->key);

	if (target_is_abandoned(table->settings, key))
		remove_claimed(table, key, volume, NULL);
	else
		volume_repair(volume);
	release(table, key);
}

struct volume_table *volume_table_new(const struct driver_settings *settings,
				      GError **error)
{
	struct thread_pool *repairs = thread_pool_new();
	if (!repairs)
		return fail_errno_null(error, "cannot start threads");

	struct volume_table *table = g_new0(struct volume_table, 1);
	table->settings = settings;
	table->repairs = repairs;
	g_mutex_init(&table->lock);
	g_cond_init(&table->released);
	table->volumes = g_hash_table_new_full(g_str_hash, g_str_equal, NULL,
					       (GDestroyNotify)volume_free);
	table->claimed = text_set_new();
	table->is_paused = true;
	return table;
}

void volume_table_free(struct volume_table *table)
{
	thread_pool_free(table->repairs);

	g_autoptr(GList) volumes = list_volumes(table);
	int64_t deadline = g_get_monotonic_time() + DRIVER_UNMOUNT_TIMEOUT;
	for (GList *item = volumes; item; item = item->next)
		volume_ask_to_stop(item->data);
	for (GList *item = volumes; item; item = item->next)
		volume_await_stop(item->data, deadline);

	g_hash_table_unref(table->volumes);
	g_hash_table_unref(table->claimed);
	g_cond_clear(&table->released);
	g_mutex_clear(&table->lock);
	g_free(table);
}

/* Makes the table agree with what another driver may have left of key. */
static void load(struct volume_table *table, const char *key)
{
	g_autoptr(GError) error = NULL;
	struct volume *known = claim(table, key);

	if (target_is_abandoned(table->settings, key)) {
		remove_claimed(table, key, known, NULL);
		release(table, key);
		return;
	}

	struct volume *found = volume_load(table->settings, key, &error);
	if (found && known) {
		known->next_start = 0;
		known->last_answer = g_get_monotonic_time();
		volume_free(found);
	} else if (found) {
		add(table, found);
		if (!settings_lists(table->settings, found->namespace))
			log_warning("%s: its namespace is no longer listed; "
				    "this pod keeps its mount",
				    found->label);
	} else if (!error_is(error, CHARTFS_ERROR_NOT_FOUND)) {
		log_error("%s", error->message);
	} else if (known) {
		drop(table, known);
	}
	release(table, key);
}

static bool is_served_by_another(struct volume_table *table, const char *key)
{
	g_autofree char *path = target_mount_point(table->settings, key);
	const struct volume *volume = claim(table, key);
	bool is_ours = volume && volume->is_served;

	release(table, key);
	return !is_ours && mountpoint_device(path) != 0 &&
	       !mountpoint_is_dead(path);
}

bool volume_table_resume(struct volume_table *table)
{
	g_autoptr(GHashTable) keys = volume_list_keys(table->settings);
	g_autoptr(GList) known = list_volumes(table);
	for (GList *item = known; item; item = item->next) {
		const struct volume *volume = item->data;
		g_hash_table_add(keys, g_strdup(volume->key));
	}

	g_autoptr(GList) all = g_hash_table_get_keys(keys);
	for (GList *item = all; item; item = item->next)
		load(table, item->data);
	set_paused(table, false);
	volume_table_tend(table);
	await_releases(table);

	for (GList *item = all; item; item = item->next)
		if (is_served_by_another(table, item->data))
			return false;
	return true;
}

void volume_table_pause(struct volume_table *table)
{
	set_paused(table, true);
	await_releases(table);
}

void volume_table_tend(struct volume_table *table)
{
	GHashTableIter volumes;
	void *key, *volume;

	guard(&table->lock);
	g_hash_table_iter_init(&volumes, table->volumes);
	while (g_hash_table_iter_next(&volumes, &key, &volume)) {
		if (g_hash_table_contains(table->claimed, key) ||
		    !volume_needs_repair(volume) || table->is_paused)
			continue;

		struct repair_job job = { table, volume };
		g_hash_table_add(table->claimed, g_strdup(key));
		thread_pool_push(table->repairs, repair,
				 g_memdup2(&job, sizeof(job)));
	}
}

static gboolean is_served(void *key G_GNUC_UNUSED, void *value,
			  void *data G_GNUC_UNUSED)
{
	const struct volume *volume = value;

	return volume->is_served;
}

bool volume_table_is_needed(struct volume_table *table)
{
	guard(&table->lock);
	if (table->is_paused)
		return g_hash_table_find(table->volumes, is_served, NULL);
	return g_hash_table_size(table->volumes) > 0;
}

static bool publish_again(struct volume *volume,
			  const struct volume_owner *owner,
			  const struct secret *secret, GError **error)
{
	if (!g_str_equal(volume->id, owner->id) ||
	    !g_str_equal(volume->namespace, owner->namespace) ||
	    !g_str_equal(volume->pod, owner->pod))
		return fail(error, CHARTFS_ERROR_DENIED,
			    "the target already has another volume");
	return volume_store(volume, secret, error) &&
	       volume_serve(volume, error);
}

static bool publish_new(struct volume_table *table, const char *key,
			const struct volume_owner *owner,
			const struct secret *secret, GError **error)
{
	if (target_is_abandoned(table->settings, key))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the target's parent directory does not exist");

	struct volume *volume = volume_new(table->settings, key, owner);
	bool was_mounted = mountpoint_device(volume->mount_point) != 0;
	add(table, volume);
	if (volume_store(volume, secret, error) && volume_serve(volume, error))
		return true;

	/* kubelet does not unpublish what it never got. */
	if (!was_mounted)
		remove_claimed(table, key, volume, NULL);
	return false;
}

bool volume_table_publish(struct volume_table *table, const char *key,
			  const struct volume_owner *owner,
			  const struct secret *secret, GError **error)
{
	struct volume *volume = claim(table, key);
	bool success = volume ? publish_again(volume, owner, secret, error)
			      : publish_new(table, key, owner, secret, error);

	release(table, key);
	return success;
}

bool volume_table_unpublish(struct volume_table *table, const char *key,
			    GError **error)
{
	bool success = remove_claimed(table, key, claim(table, key), error);

	release(table, key);
	return success;
}

void volume_table_visit(struct volume_table *table, volume_visitor *visit,
			void *data)
{
	GHashTableIter volumes;
	void *volume;

	guard(&table->lock);
	g_hash_table_iter_init(&volumes, table->volumes);
	while (!table->is_paused &&
	       g_hash_table_iter_next(&volumes, NULL, &volume))
		visit(volume, data);
}
