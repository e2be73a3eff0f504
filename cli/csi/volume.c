#include "cli/csi/volume.h"

#include "base/dirtree.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/timing.h"
#include "cli/common/driver_caches.h"
#include "cli/csi/directory.h"
#include "cli/csi/mount_process.h"
#include "cli/csi/namespace_cache.h"
#include "cli/csi/target.h"
#include "fetch/client/worker_process.h"
#include "fs/mount/health.h"
#include "fs/mount/mountpoint.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>

#define RECORD "volume.json"
#define RECORD_FORMAT 1
#define SECRET "secret"

/* As an emptyDir has. */
#define BACKING_MODE 0777

/* With a NULL name, the volume's own directory. */
static char *state_path(const struct driver_settings *settings, const char *key,
			const char *name)
{
	return g_build_filename(settings->state_dir, DRIVER_VOLUMES, key, name,
				NULL);
}

static char *backing_path(const struct driver_settings *settings,
			  const char *key)
{
	return g_build_filename(settings->cache, DRIVER_VOLUMES, key, NULL);
}

struct volume *volume_new(const struct driver_settings *settings,
			  const char *key, const struct volume_owner *owner)
{
	struct volume *volume = g_new0(struct volume, 1);

	volume->settings = settings;
	volume->key = g_strdup(key);
	volume->id = g_strdup(owner->id);
	volume->namespace = g_strdup(owner->namespace);
	volume->pod = g_strdup(owner->pod);
	volume->label = g_strjoin("/", owner->namespace, owner->pod, NULL);
	volume->mount_point = target_mount_point(settings, key);
	return volume;
}

struct volume *volume_load(const struct driver_settings *settings,
			   const char *key, GError **error)
{
	g_autofree char *path = state_path(settings, key, RECORD);
	g_autoptr(GBytes) bytes = text_read_bytes(path, error);
	json_auto_t *record =
		bytes ? json_read_object(path, bytes, error) : NULL;
	if (!record)
		return NULL;

	struct volume_owner owner;
	int format = 0;
	if (json_unpack(record, "{si ss ss ss}", "format", &format, "id",
			&owner.id, "namespace", &owner.namespace, "pod",
			&owner.pod) < 0 ||
	    format != RECORD_FORMAT || !is_dns_label(owner.namespace) ||
	    !is_dns_name(owner.pod))
		return fail_null(error, CHARTFS_ERROR_CORRUPT,
				 "%s is damaged, or from a later release",
				 path);
	return volume_new(settings, key, &owner);
}

void volume_free(struct volume *volume)
{
	g_free(volume->key);
	g_free(volume->id);
	g_free(volume->namespace);
	g_free(volume->pod);
	g_free(volume->label);
	g_free(volume->mount_point);
	g_free(volume);
}

static void add_keys(GHashTable *keys, const char *top)
{
	g_autofree char *path = g_build_filename(top, DRIVER_VOLUMES, NULL);
	g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);

	for (const char *name; listing && (name = g_dir_read_name(listing));)
		if (target_is_key(name))
			g_hash_table_add(keys, g_strdup(name));
}

GHashTable *volume_list_keys(const struct driver_settings *settings)
{
	GHashTable *keys = text_set_new();

	add_keys(keys, settings->state_dir);
	add_keys(keys, settings->cache);
	return keys;
}

/* Replaces the file in one step, unless it holds text already. */
static bool write_private(const char *path, const char *text, GError **error)
{
	g_autofree char *old = text_read(path, NULL);
	g_autoptr(GError) reason = NULL;

	return g_strcmp0(old, text) == 0 ||
	       g_file_set_contents_full(path, text, -1,
					G_FILE_SET_CONTENTS_CONSISTENT, 0600,
					&reason) ||
	       fail(error, CHARTFS_ERROR_IO, "%s", reason->message);
}

static bool make_with_parent(const char *path, mode_t parent_mode, mode_t mode,
			     GError **error)
{
	g_autofree char *parent = g_path_get_dirname(path);

	return directory_make(parent, parent_mode, error) &&
	       (g_file_test(path, G_FILE_TEST_IS_DIR) ||
		directory_make(path, mode, error));
}

bool volume_store(const struct volume *volume, const struct secret *secret,
		  GError **error)
{
	const struct driver_settings *settings = volume->settings;
	g_autofree char *directory = state_path(settings, volume->key, NULL);
	g_autofree char *secret_path =
		state_path(settings, volume->key, SECRET);
	g_autofree char *path = state_path(settings, volume->key, RECORD);
	json_auto_t *record = json_pack(
		"{si ss ss ss}", "format", RECORD_FORMAT, "id", volume->id,
		"namespace", volume->namespace, "pod", volume->pod);
	g_autofree char *text = json_dumps(record, JSON_COMPACT);
	uid_t user;

	/* The record comes last, since it says that the rest is there. */
	return namespace_cache_prepare(settings, volume->namespace, &user,
				       error) &&
	       make_with_parent(directory, MODE_PASSABLE, MODE_PASSABLE,
				error) &&
	       secret_store(secret, secret_path, user, error) &&
	       write_private(path, text, error);
}

/*
 * Returns the file's path. That depends on its contents, so that a new driver
 * leaves the config of the old one's mount alone, in case it has to go on.
 */
static char *write_config(const struct volume *volume, GError **error)
{
	const struct driver_settings *settings = volume->settings;
	g_autofree char *secret_path =
		state_path(settings, volume->key, SECRET);
	g_autofree char *credentials = secret_describe(secret_path);
	g_autofree char *text = g_strdup_printf(
		"%s\n[cache]\nmax-size = %" PRIu64 "\n%s", settings->config,
		settings_quota(settings, volume->namespace), credentials);
	g_autofree char *digest =
		g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
	g_autofree char *name = g_strdup_printf("%.16s.conf", digest);
	g_autofree char *path = state_path(settings, volume->key, name);

	return write_private(path, text, error) ? g_steal_pointer(&path) : NULL;
}

static pid_t start_mount(const struct volume *volume, GError **error)
{
	const struct driver_settings *settings = volume->settings;
	g_autofree char *backing = backing_path(settings, volume->key);
	g_autofree char *config = write_config(volume, error);
	uid_t user;

	if (!config ||
	    !namespace_cache_prepare(settings, volume->namespace, &user,
				     error) ||
	    !make_with_parent(backing, MODE_PRIVATE, BACKING_MODE, error) ||
	    !target_prepare(settings, volume->key, error))
		return 0;

	g_autofree char *cache =
		namespace_cache_path(settings, volume->namespace);
	g_autofree char *user_text = g_strdup_printf("%u", user);
	return mount_process_start(
		settings,
		WORDS("--takeover", "--exclusive", "--backing", backing,
		      "--cache", cache, "--config", config, "--worker-user",
		      user_text, "--pod", volume->label, volume->mount_point),
		volume->label, error);
}

static void note_exit(struct volume *volume)
{
	int status = -1;
	if (!mount_process_reap(&volume->supervisor, &status))
		return;

	volume->is_served = false;
	if (status != 0) {
		g_autofree char *cause = worker_process_describe_exit(status);
		log_error("%s: the mount's supervisor %s", volume->label,
			  cause);
	}
}

bool volume_serve(struct volume *volume, GError **error)
{
	note_exit(volume);
	if (volume->supervisor)
		return true;

	volume->supervisor = start_mount(volume, error);
	volume->is_served = volume->supervisor != 0;

	int64_t now = g_get_monotonic_time();
	volume->last_answer = now;
	volume->next_check = now + VOLUME_CHECK_INTERVAL;
	volume->next_start = now + VOLUME_RESTART_DELAY;
	return volume->is_served;
}

bool volume_needs_repair(struct volume *volume)
{
	note_exit(volume);
	return g_get_monotonic_time() >=
	       (volume->supervisor ? volume->next_check : volume->next_start);
}

static void check(struct volume *volume)
{
	/* A check that waited for another mount's would seem to time out. */
	static GMutex checking;
	g_autoptr(GError) problem = NULL;

	if (!g_mutex_trylock(&checking))
		return;
	health_check(volume->mount_point, &problem);
	g_mutex_unlock(&checking);

	int64_t now = g_get_monotonic_time();
	volume->next_check = now + VOLUME_CHECK_INTERVAL;
	if (!problem) {
		volume->last_answer = now;
		return;
	}
	if (!error_is(problem, CHARTFS_ERROR_NOT_FOUND) &&
	    !error_is(problem, CHARTFS_ERROR_UNAVAILABLE) &&
	    !(error_is(problem, CHARTFS_ERROR_TIMEOUT) &&
	      now - volume->last_answer > VOLUME_HANG_TIMEOUT))
		return;

	log_error("%s: %s; mounting it again", volume->label, problem->message);
	volume_await_stop(volume, 0);
	mountpoint_abort(volume->mount_point, NULL);
}

void volume_repair(struct volume *volume)
{
	g_autoptr(GError) error = NULL;

	if (volume->supervisor)
		check(volume);
	volume_serve(volume, &error);
	if (error)
		log_error("%s: cannot mount: %s", volume->label,
			  error->message);
}

void volume_ask_to_stop(const struct volume *volume)
{
	if (volume->supervisor)
		kill(volume->supervisor, SIGTERM);
}

void volume_await_stop(struct volume *volume, int64_t deadline)
{
	mount_process_end(&volume->supervisor, deadline);
	volume->is_served = false;
}

/* Files that stay must not keep a pod; the next driver tries again. */
static void remove_tree(const char *path)
{
	if (!dirtree_remove(AT_FDCWD, path))
		log_warning("cannot remove %s: %s", path, g_strerror(errno));
}

void volume_remove_files(const struct driver_settings *settings,
			 const char *key)
{
	g_autofree char *record = state_path(settings, key, RECORD);
	g_autofree char *directory = state_path(settings, key, NULL);
	g_autofree char *backing = backing_path(settings, key);

	remove_tree(record);
	remove_tree(directory);
	remove_tree(backing);
}
