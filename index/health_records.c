#include "index/health_records.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/guard.h"
#include "base/json.h"
#include "base/timing.h"
#include "base/url.h"
#include "index/temp_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define MAX_RECORD_SIZE 65536
#define MAX_UNWRITTEN 1024

static const char *const state_names[HEALTH_STATE_COUNT] = {
	[HEALTH_UNREACHABLE] = "unreachable", [HEALTH_SILENT] = "silent",
	[HEALTH_FAILING] = "failing",	      [HEALTH_THROTTLED] = "throttled",
	[HEALTH_MISSING] = "missing",
};

static const char *const scope_names[HEALTH_SCOPE_COUNT] = {
	[HEALTH_OF_URL] = "url",
	[HEALTH_OF_CREDENTIAL] = "credential",
	[HEALTH_OF_ORIGIN] = "origin",
};

/* The files that a full or read-only cache did not take. */
static struct {
	GMutex lock;	   /* guards files */
	GHashTable *files; /* GBytes, by path; or NULL */
} unwritten;

const char *health_state_name(enum health_state state)
{
	return state_names[state];
}

const char *health_scope_name(enum health_scope scope)
{
	return scope_names[scope];
}

void health_record_free(struct health_record *record)
{
	if (!record)
		return;
	g_free(record->origin);
	g_free(record->reason);
	g_free(record);
}

/* A content of NULL removes the file. */
static void set_unwritten(const char *path, GBytes *content)
{
	guard(&unwritten.lock);
	if (!unwritten.files)
		unwritten.files =
			g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
					      (GDestroyNotify)g_bytes_unref);
	if (g_hash_table_size(unwritten.files) > MAX_UNWRITTEN)
		g_hash_table_remove_all(unwritten.files);

	if (content)
		g_hash_table_replace(unwritten.files, g_strdup(path),
				     g_bytes_ref(content));
	else
		g_hash_table_remove(unwritten.files, path);
}

static GBytes *get_unwritten(const char *path)
{
	guard(&unwritten.lock);
	GBytes *content = unwritten.files
				  ? g_hash_table_lookup(unwritten.files, path)
				  : NULL;

	return content ? g_bytes_ref(content) : NULL;
}

static GBytes *read_file(const char *path)
{
	autofd int fd =
		open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

	return fd < 0 ? NULL : fd_read_all(fd, MAX_RECORD_SIZE);
}

/* Returns count if names lacks name. */
static unsigned find_name(const char *const *names, unsigned count,
			  const char *name)
{
	unsigned i = 0;

	while (i < count && g_strcmp0(names[i], name) != 0)
		i++;
	return i;
}

/* The bound keeps sums and small multiples of times from overflowing. */
static int64_t number_of(json_t *object, const char *key)
{
	json_int_t number = json_integer_value(json_object_get(object, key));

	return CLAMP(number, 0, INT64_MAX / 16);
}

static struct health_record *parse(GBytes *content)
{
	json_auto_t *object = json_read_object("", content, NULL);
	g_autoptr(health_record_t) record = g_new(struct health_record, 1);

	*record = (struct health_record){
		.origin = g_strdup(json_member_text(object, "origin")),
		.reason = g_strdup(json_member_text(object, "reason")),
		.state = find_name(state_names, HEALTH_STATE_COUNT,
				   json_member_text(object, "state")),
		.scope = find_name(scope_names, HEALTH_SCOPE_COUNT,
				   json_member_text(object, "scope")),
		.step = fetch_step_from_name(json_member_text(object, "step")),
		.proxied = json_is_true(json_member(object, "proxied")),
		.failures = MIN(number_of(object, "failures"), INT32_MAX),
		.waited = number_of(object, "waited"),
		.since = number_of(object, "since"),
		.until = number_of(object, "until"),
		.probed = number_of(object, "probed"),
		.expires = number_of(object, "expires"),
	};
	if (!record->origin || !record->reason ||
	    record->state == HEALTH_STATE_COUNT ||
	    record->scope == HEALTH_SCOPE_COUNT)
		return NULL;

	/* A clock that was set back must not lengthen a pause. */
	int64_t now = g_get_real_time();
	if (number_of(object, "written") > now || record->expires <= now)
		return NULL;
	return g_steal_pointer(&record);
}

struct health_record *health_records_load(const struct cache *cache,
					  const struct digest *key)
{
	g_autofree char *path = cache_key_path(cache, AREA_HEALTH, key);
	g_autoptr(GBytes) content = get_unwritten(path) ?: read_file(path);

	return content ? parse(content) : NULL;
}

void health_records_save(const struct cache *cache, const struct digest *key,
			 const struct health_record *record)
{
	json_auto_t *object = json_pack(
		"{so so ss ss ss sb sI sI sI sI sI sI sI}", "origin",
		json_from_text(record->origin), "reason",
		json_from_text(record->reason), "state",
		state_names[record->state], "scope", scope_names[record->scope],
		"step", fetch_step_name(record->step), "proxied",
		record->proxied, "failures", (json_int_t)record->failures,
		"waited", (json_int_t)record->waited, "since",
		(json_int_t)record->since, "until", (json_int_t)record->until,
		"probed", (json_int_t)record->probed, "expires",
		(json_int_t)record->expires, "written",
		(json_int_t)g_get_real_time());
	g_autoptr(GBytes) content = json_write(object);
	g_autofree char *path = cache_key_path(cache, AREA_HEALTH, key);
	bool written =
		temp_file_put(cache, path, g_bytes_get_data(content, NULL),
			      g_bytes_get_size(content), NULL);

	set_unwritten(path, written ? NULL : content);
}

void health_records_remove(const struct cache *cache, const struct digest *key)
{
	g_autofree char *path = cache_key_path(cache, AREA_HEALTH, key);
	g_autoptr(GBytes) empty = g_bytes_new_static("", 0);

	/* An empty record hides the file that a read-only cache keeps. */
	bool remains = unlink(path) != 0 && access(path, F_OK) == 0;
	set_unwritten(path, remains ? empty : NULL);
}

int health_records_lock(const struct cache *cache)
{
	g_autofree char *path = cache_file(cache, AREA_HEALTH, NULL);
	autofd int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0 || !fd_lock(fd, LOCK_EX, HEALTH_LOCK_TIMEOUT))
		return -1;
	return g_steal_fd(&fd);
}

/* Is 0 for records that tell of the same trouble. */
static int compare_trouble(const struct health_record *a,
			   const struct health_record *b)
{
	return strcmp(a->origin, b->origin) ?:
		       (int)a->state - (int)b->state ?:
		       a->proxied - b->proxied ?:
			strcmp(a->reason, b->reason);
}

static int compare_elements(const void *first, const void *second)
{
	const struct health_record *a = *(struct health_record *const *)first;
	const struct health_record *b = *(struct health_record *const *)second;

	return compare_trouble(a, b) ?: (int)b->scope - (int)a->scope;
}

GPtrArray *health_records_list(const struct cache *cache)
{
	g_autoptr(GArray) keys = cache_list_keys(cache, AREA_HEALTH);
	GPtrArray *records = g_ptr_array_new_with_free_func(
		(GDestroyNotify)health_record_free);

	for (unsigned i = 0; i < keys->len; i++) {
		const struct digest *key =
			&g_array_index(keys, struct digest, i);
		g_autoptr(health_record_t) record =
			health_records_load(cache, key);

		if (!record)
			health_records_remove(cache, key);
		else if (record->until)
			g_ptr_array_add(records, g_steal_pointer(&record));
	}

	g_ptr_array_sort(records, compare_elements);
	for (unsigned i = records->len; i > 1; i--)
		if (compare_trouble(records->pdata[i - 2],
				    records->pdata[i - 1]) == 0)
			g_ptr_array_remove_index(records, i - 1);
	return records;
}

bool health_record_concerns(const struct health_record *record, const char *url)
{
	g_autoptr(url_t) ours = url_parse(record->origin, NULL);
	g_autoptr(url_t) theirs = url_parse(url, NULL);

	return ours && theirs && g_str_equal(ours->host, theirs->host) &&
	       ours->port == theirs->port;
}

bool health_records_clear(const struct cache *cache, const char *url,
			  GError **error)
{
	g_autoptr(GArray) keys = cache_list_keys(cache, AREA_HEALTH);

	for (unsigned i = 0; i < keys->len; i++) {
		const struct digest *key =
			&g_array_index(keys, struct digest, i);
		g_autoptr(health_record_t) record =
			health_records_load(cache, key);
		if (url && record && !health_record_concerns(record, url))
			continue;

		g_autofree char *path = cache_key_path(cache, AREA_HEALTH, key);
		if (unlink(path) != 0 && errno != ENOENT)
			return fail_errno(error, "cannot delete %s", path);
	}
	return true;
}
