/*
 * A record is the file fallbacks/SOURCE-CAUSE, both parts hashed. Each failure
 * up to the threshold appends one line of JSON, and later ones only set the
 * modification time. Appending is atomic, so the number of a process's own line
 * is its count, and no lock is needed.
 */
#include "index/fallback_records.h"

#include "base/dirtree.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/timing.h"

#include <string.h>
#include <unistd.h>

#define MAX_RECORDS 1024
#define MAX_RECORD_SIZE (1 << 20)

void fallback_record_free(struct fallback_record *record)
{
	if (!record)
		return;
	g_free(record->program);
	g_free(record->source);
	g_free(record->message);
	g_free(record->fix);
	g_free(record->request);
	g_free(record->affected);
	g_free(record);
}

/* The path of name, or of the records' directory if name is NULL. */
static char *path_of(const struct cache *cache, const char *name)
{
	return g_build_filename(cache_path(cache), "fallbacks", name, NULL);
}

static struct digest_hex hash(const char *first, const char *second)
{
	struct digest key = cache_key(first, second, NULL);

	return digest_hex(&key);
}

static unsigned count_lines(GBytes *content, size_t end)
{
	size_t size = 0;
	const char *text = g_bytes_get_data(content, &size);
	unsigned lines = 0;

	for (size_t i = 0; i < MIN(size, end); i++)
		lines += text[i] == '\n';
	return lines;
}

static GBytes *read_from_start(int fd)
{
	return lseek(fd, 0, SEEK_SET) == 0 ? fd_read_all(fd, MAX_RECORD_SIZE)
					   : NULL;
}

static bool has_expired(const struct stat *status)
{
	return g_get_real_time() - dirtree_modified(status) >
	       FALLBACK_RECORD_LIFETIME;
}

static struct fallback_record *parse_first_line(GBytes *content)
{
	const char *text = g_bytes_get_data(content, NULL) ?: "";
	json_auto_t *object = json_loads(text, JSON_DISABLE_EOF_CHECK, NULL);
	const char *program, *source, *step, *message, *fix, *request,
		*affected;
	int threshold;

	if (json_unpack(object, "{ss ss ss ss ss ss ss si}", "program",
			&program, "source", &source, "step", &step, "message",
			&message, "fix", &fix, "request", &request, "affected",
			&affected, "threshold", &threshold) != 0)
		return NULL;

	const struct fallback_record record = {
		.program = g_strdup(program),
		.source = g_strdup(source),
		.step = fetch_step_from_name(step),
		.message = g_strdup(message),
		.fix = g_strdup(fix),
		.request = g_strdup(request),
		.affected = g_strdup(affected),
		.threshold = threshold,
	};
	return g_memdup2(&record, sizeof(record));
}

/* Returns NULL if the record is absent, expired or damaged. */
static struct fallback_record *load(const char *path, unsigned *failures)
{
	autofd int fd =
		open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	struct stat status;
	if (fd < 0 || fstat(fd, &status) != 0 || has_expired(&status))
		return NULL;

	g_autoptr(GBytes) content = fd_read_all(fd, MAX_RECORD_SIZE);
	struct fallback_record *record =
		content ? parse_first_line(content) : NULL;
	if (record) {
		record->latest = dirtree_modified(&status);
		*failures = count_lines(content, SIZE_MAX);
	}
	return record;
}

/* An empty file is one that another process is about to write. */
static bool is_useless(const char *path, const struct stat *status)
{
	unsigned failures;
	g_autoptr(fallback_record_t) record = load(path, &failures);

	return !record && (status->st_size > 0 || has_expired(status));
}

/* Returns the number of the new line, or 0 if it cannot be written. */
static unsigned append(int fd, const struct fallback_record *record)
{
	json_auto_t *object = json_pack(
		"{ss so ss so so ss ss si}", "program", record->program,
		"source", json_from_text(record->source), "step",
		fetch_step_name(record->step), "message",
		json_from_text(record->message), "fix",
		json_from_text(record->fix), "request", record->request,
		"affected", record->affected, "threshold",
		(int)record->threshold);
	g_autofree char *json = json_dumps(object, JSON_COMPACT);
	g_autofree char *line = g_strconcat(json, "\n", NULL);
	if (!fd_write_all(fd, line, strlen(line)))
		return 0;

	off_t end = lseek(fd, 0, SEEK_CUR);
	g_autoptr(GBytes) content = read_from_start(fd);
	return content ? count_lines(content, end) : 0;
}

bool fallback_records_count(const struct cache *cache,
			    const struct fallback_record *record,
			    const char *cause)
{
	g_autofree char *directory = path_of(cache, NULL);
	g_autofree char *name =
		g_strconcat(hash(record->source, "").text, "-",
			    hash(record->program, cause).text, NULL);
	g_autofree char *path = path_of(cache, name);
	struct stat status;

	if (lstat(path, &status) != 0) {
		mkdir(directory, 0700);
		dirtree_keep_newest(directory, MAX_RECORDS);
	} else if (is_useless(path, &status)) {
		unlink(path);
	}

	autofd int fd =
		open(path, O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
		     0600);
	g_autoptr(GBytes) earlier = fd < 0 ? NULL : read_from_start(fd);
	if (!earlier)
		return true;
	if (count_lines(earlier, SIZE_MAX) >= record->threshold) {
		futimens(fd, NULL);
		return false;
	}

	unsigned number = append(fd, record);
	return number == 0 || number == record->threshold;
}

static GPtrArray *list_paths(const struct cache *cache, const char *prefix)
{
	g_autofree char *directory = path_of(cache, NULL);
	g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);
	GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);

	for (const char *name; listing && (name = g_dir_read_name(listing));)
		if (g_str_has_prefix(name, prefix))
			g_ptr_array_add(paths, path_of(cache, name));
	return paths;
}

void fallback_records_remove(const struct cache *cache, const char *source,
			     fallback_record_test *test, const void *data)
{
	g_autoptr(GPtrArray) paths = list_paths(cache, hash(source, "").text);

	for (unsigned i = 0; i < paths->len; i++) {
		unsigned failures;
		g_autoptr(fallback_record_t) record =
			load(paths->pdata[i], &failures);

		if (!record || test(record, data))
			unlink(paths->pdata[i]);
	}
}

static int compare_records(const void *first, const void *second)
{
	const struct fallback_record *a =
		*(struct fallback_record *const *)first;
	const struct fallback_record *b =
		*(struct fallback_record *const *)second;

	return strcmp(a->source, b->source) ?: (int)a->step - (int)b->step;
}

GPtrArray *fallback_records_list(const struct cache *cache)
{
	g_autoptr(GPtrArray) paths = list_paths(cache, "");
	GPtrArray *records = g_ptr_array_new_with_free_func(
		(GDestroyNotify)fallback_record_free);

	for (unsigned i = 0; i < paths->len; i++) {
		unsigned failures;
		g_autoptr(fallback_record_t) record =
			load(paths->pdata[i], &failures);

		if (record && failures >= record->threshold)
			g_ptr_array_add(records, g_steal_pointer(&record));
	}
	g_ptr_array_sort(records, compare_records);
	return records;
}
