/* The cache directory and all that it stores, with no mount and no worker. */
#include "base/dirtree.h"
#include "base/error.h"
#include "base/fd.h"
#include "index/blobs.h"
#include "index/export.h"
#include "index/import.h"
#include "index/quota.h"
#include "index/repo_index.h"
#include "index/temp_file.h"
#include "tests/unit/scratch.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define URL "https://charts.example.com"
#define GIT_URL "https://git.example.com/charts"

/* GLib gives each test a home directory of its own, and deletes it. */
static char *in_home(const char *name)
{
	return g_build_filename(scratch, name, NULL);
}

static struct cache *open_cache(const char *name)
{
	g_autofree char *path = in_home(name);
	struct cache *cache = cache_open(path, NULL);

	g_assert_nonnull(cache);
	return cache;
}

static void assert_fails(GError **error, enum error_code code)
{
	g_assert_error(*error, CHARTFS_ERROR, (int)code);
	g_clear_error(error);
}

static bool exists(const char *path)
{
	return access(path, F_OK) == 0;
}

static void write_file(const char *path, const char *text)
{
	g_assert_true(g_file_set_contents_full(path, text, -1, 0, 0600, NULL));
}

static void assert_file(const char *path, const char *expected)
{
	g_autofree char *text = NULL;

	g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
	g_assert_cmpstr(text, ==, expected);
}

/* Changes one byte of the first place where a file holds text. */
static void damage(const char *path, const char *text)
{
	autofd int fd = open(path, O_RDWR | O_CLOEXEC);
	g_autoptr(GBytes) bytes = fd_read_all(fd, SIZE_MAX);
	size_t size;
	const char *data = g_bytes_get_data(bytes, &size);
	const char *found = memmem(data, size, text, strlen(text));

	g_assert_nonnull(found);
	g_assert_cmpint(pwrite(fd, "#", 1, found - data), ==, 1);
}

/* Stores an archive. Its lease is closed unless lease is given. */
static struct digest put_blob(struct cache *cache, const char *text, int *lease)
{
	g_autoptr(GBytes) bytes = g_bytes_new(text, strlen(text));
	autofd int unwanted = -1;

	g_assert_true(blobs_put(cache, bytes, lease ?: &unwanted, NULL));
	return digest_of_bytes(bytes);
}

static bool has_blob(struct cache *cache, const char *text)
{
	struct digest digest = digest_of(text, strlen(text));
	g_autoptr(GBytes) bytes = blobs_read(cache, &digest, NULL);

	return bytes != NULL;
}

/* Stores a version of "demo" that spec selects. Its archive is the version. */
static void put_chart(struct cache *cache, char *version, const char *spec,
		      bool is_private)
{
	const struct record record = {
		.source = "source",
		.name = "demo",
		.version = version,
		.url = URL,
		.file_name = "demo.tgz",
		.digest = put_blob(cache, version, NULL),
		.advertised_digest = "advertised",
		.second_url = "https://cdn.example.com",
		.second_scope = "scope",
		.is_private = is_private,
		.digest_verified = true,
		.confirmed = 1000,
	};
	const struct cached_selection selection = { spec, 2000, true };

	g_assert_true(chart_db_put(cache, &record, &selection, NULL));
}

/* Asserts that spec selects what put_chart() stored, or for NULL nothing. */
static void assert_selects(struct cache *cache, const char *spec,
			   const char *version)
{
	struct cached_selection selection = { .spec = spec };
	g_autoptr(record_t) record =
		chart_db_recall(cache, "source", "demo", &selection);

	g_assert_cmpstr(record ? record->version : NULL, ==, version);
	if (!record || !version)
		return;

	struct digest digest = digest_of(version, strlen(version));
	g_assert_true(digest_equal(&record->digest, &digest));
	g_assert_cmpstr(record->url, ==, URL);
	g_assert_cmpstr(record->file_name, ==, "demo.tgz");
	g_assert_cmpstr(record->advertised_digest, ==, "advertised");
	g_assert_cmpstr(record->second_url, ==, "https://cdn.example.com");
	g_assert_cmpstr(record->second_scope, ==, "scope");
	g_assert_true(record->digest_verified);
	g_assert_cmpint(record->confirmed, ==, 1000);
	g_assert_cmpint(selection.checked, ==, 2000);
	g_assert_true(selection.stale);
}

static void test_open(void)
{
	g_autoptr(cache_t) cache = open_cache("cache");
	g_autoptr(cache_t) again = open_cache("cache");
	g_autoptr(cache_t) other = open_cache("other");
	g_autofree char *format = in_home("cache/format");
	struct stat status;

	assert_file(format, "chartfs cache 1\n");
	g_assert_no_errno(stat(cache_path(cache), &status));
	g_assert_cmpuint(status.st_mode & 0777, ==, 0700);
	g_assert_cmpstr(cache_salt(again), ==, cache_salt(cache));
	g_assert_cmpstr(cache_salt(other), !=, cache_salt(cache));

	g_assert_false(cache_is_replaced(cache));
	g_assert_true(cache_set_salt(again, cache_salt(other), NULL));
	g_assert_true(cache_is_replaced(cache));
	g_assert_true(dirtree_remove(AT_FDCWD, cache_path(other)));
	g_assert_true(cache_is_replaced(other));
}

static void test_newer_format(void)
{
	g_autoptr(cache_t) cache = open_cache("cache");
	g_autofree char *format = in_home("cache/format");
	g_autofree char *blobs = cache_file(cache, AREA_BLOBS, NULL);
	GError *error = NULL;

	write_file(format, "chartfs cache 2\n");
	g_assert_no_errno(rmdir(blobs));
	g_assert_null(cache_open(cache_path(cache), &error));
	assert_fails(&error, CHARTFS_ERROR_INVALID);
	g_assert_null(temp_file_new(cache, &error));
	assert_fails(&error, CHARTFS_ERROR_INVALID);
	assert_file(format, "chartfs cache 2\n");
	g_assert_false(exists(blobs));
}

static void test_blobs(void)
{
	g_autoptr(cache_t) cache = open_cache("cache");
	struct digest digest = put_blob(cache, "abc", NULL);
	g_autofree char *path =
		in_home("cache/blobs/ba7816bf8f01cfea414140de5dae2223"
			"b00361a396177a9cb410ff61f20015ad");
	g_autoptr(GBytes) bytes = blobs_get(cache, &digest, NULL, NULL);
	GError *error = NULL;

	assert_file(path, "abc");
	g_assert_cmpmem(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes),
			"abc", 3);

	damage(path, "b");
	g_assert_null(blobs_read(cache, &digest, &error));
	assert_fails(&error, CHARTFS_ERROR_CORRUPT);
	assert_file(path, "a#c");
	put_blob(cache, "abc", NULL);
	assert_file(path, "abc");

	damage(path, "b");
	g_assert_null(blobs_get(cache, &digest, NULL, &error));
	assert_fails(&error, CHARTFS_ERROR_CORRUPT);
	g_assert_null(blobs_get(cache, &digest, NULL, &error));
	assert_fails(&error, CHARTFS_ERROR_NOT_FOUND);
	g_assert_cmpint(blobs_lease(cache, &digest), ==, -1);
}

static void assert_in_use(struct cache *cache, const struct quota_item *item)
{
	GError *error = NULL;

	g_assert_false(quota_evict_item(cache, item, false, &error));
	assert_fails(&error, CHARTFS_ERROR_DENIED);
}

static void test_leases(void)
{
	g_autoptr(cache_t) cache = open_cache("cache");
	int lease = -1;
	struct digest digest = put_blob(cache, "abc", &lease);
	struct quota_item item;

	g_assert_true(quota_find(cache, AREA_BLOBS, &digest, &item));
	assert_in_use(cache, &item);
	put_blob(cache, "abc", NULL); /* must not replace the leased file */
	assert_in_use(cache, &item);
	fd_close(&lease);

	g_bytes_unref(blobs_get(cache, &digest, &lease, NULL));
	assert_in_use(cache, &item);
	fd_close(&lease);

	lease = blobs_lease(cache, &digest);
	assert_in_use(cache, &item);
	fd_close(&lease);

	g_assert_true(quota_evict_item(cache, &item, false, NULL));
	g_assert_false(has_blob(cache, "abc"));
}

static void test_chart_db(void)
{
	g_autoptr(cache_t) cache = open_cache("cache");

	assert_selects(cache, "1.x", NULL);
	put_chart(cache, "1.9.0", "1.x", false);
	put_chart(cache, "1.9.0", "1.9.0", false);
	assert_selects(cache, "1.x", "1.9.0");
	put_chart(cache, "1.10.0", "1.x", false);
	put_chart(cache, "1.10.0", "*", false);
	assert_selects(cache, "1.x", "1.10.0");
	assert_selects(cache, "1.9.0", "1.9.0");
	g_assert_null(chart_db_find(cache, "other", "demo", "1.9.0"));

	g_autoptr(GPtrArray) entries = chart_db_list(cache, NULL);
	g_assert_cmpuint(entries->len, ==, 2);
	const struct chart_db_entry *older = entries->pdata[0];
	const struct chart_db_entry *newer = entries->pdata[1];
	g_assert_cmpstr(older->record->version, ==, "1.9.0");
	g_assert_cmpuint(older->selections->len, ==, 1);
	g_assert_cmpuint(newer->selections->len, ==, 2);

	struct cached_selection renewed = { "*", 3000, false };
	g_assert_true(chart_db_renew(cache, newer->record, &renewed, 2000));
	g_assert_false(chart_db_renew(cache, newer->record, &renewed, 2000));

	g_autoptr(GPtrArray) records = g_ptr_array_new();
	g_ptr_array_add(records, newer->record);
	g_assert_true(chart_db_remove(cache, records, NULL));
	assert_selects(cache, "1.x", NULL);
	assert_selects(cache, "1.9.0", "1.9.0");
}

static void test_chart_db_damage(void)
{
	g_autoptr(cache_t) cache = open_cache("cache");
	g_autofree char *path = in_home("cache/catalog/catalog.db");
	GError *error = NULL;

	put_chart(cache, "1.0.0", "1.x", false);
	g_assert_true(chart_db_verify(cache, NULL));
	damage(path, "demo.tgz");
	g_assert_false(chart_db_verify(cache, &error));
	assert_fails(&error, CHARTFS_ERROR_CORRUPT);
	g_assert_true(exists(path));

	assert_selects(cache, "1.x", NULL);
	g_assert_false(exists(path));
	put_chart(cache, "1.0.0", "1.x", false);
	assert_selects(cache, "1.x", "1.0.0");
}

static void test_repo_index(void)
{
	g_autoptr(cache_t) cache = open_cache("cache");
	struct digest key = cache_key(URL, NULL);
	g_autoptr(repo_index_writer_t) writer = repo_index_writer_new(cache);
	g_autoptr(index_entries_t) written = index_entries_new();
	const struct index_entries about = { .checked = 5000000, .etag = "v1" };

	index_entries_add(written,
			  &(struct index_entry){ "2.0.0", "two.tgz", "" });
	index_entries_add(written, &(struct index_entry){ "1.0.0", "", "sum" });
	repo_index_writer_add(writer, "demo", written);
	g_assert_null(repo_index_load(cache, &key, "demo", NULL));
	g_assert_true(
		repo_index_writer_publish(writer, &key, URL, &about, NULL));

	g_autoptr(index_entries_t) loaded =
		repo_index_load(cache, &key, "demo", NULL);
	g_autoptr(GArray) array = index_entries_unpack(loaded);
	const struct index_entry *entries = (void *)array->data;
	g_assert_cmpuint(array->len, ==, 2);
	g_assert_cmpstr(entries[0].url, ==, "two.tgz");
	g_assert_cmpstr(entries[1].version, ==, "1.0.0");
	g_assert_cmpstr(entries[1].digest, ==, "sum");
	g_assert_cmpint(loaded->checked, ==, 5000000);
	g_assert_cmpstr(loaded->etag, ==, "v1");
	g_assert_null(loaded->last_modified);

	repo_index_confirm(cache, &key, 7000000);
	g_autoptr(index_entries_t) none =
		repo_index_load(cache, &key, "other", NULL);
	g_autofree char *source = repo_index_source(cache, &key);
	g_assert_cmpuint(none->packed->len, ==, 0);
	g_assert_cmpint(none->checked, ==, 7000000);
	g_assert_cmpstr(source, ==, URL);

	g_autofree char *path = cache_key_path(cache, AREA_INDEXES, &key);
	GError *error = NULL;
	damage(path, "two.tgz");
	g_assert_false(repo_index_verify(cache, &key, &error));
	assert_fails(&error, CHARTFS_ERROR_CORRUPT);
	g_assert_null(repo_index_load(cache, &key, "demo", NULL));
	g_assert_false(exists(path));
}

static void add_many(struct repo_index_writer *writer, const char *name,
		     unsigned major)
{
	g_autoptr(index_entries_t) entries = index_entries_new();
	g_autofree char *url = g_strnfill(200, 'u');

	for (unsigned i = 0; i < 1000; i++) {
		g_autofree char *version = g_strdup_printf("%u.0.%u", major, i);

		index_entries_add(entries,
				  &(struct index_entry){ version, url, "" });
	}
	index_entries_add(entries, &(struct index_entry){ "v1.0.7+b", "", "" });
	index_entries_add(entries, &(struct index_entry){ "1.0.8-rc", "", "" });
	repo_index_writer_add(writer, name, entries);
}

static void test_repo_index_pins(void)
{
	static const struct {
		const char *name, *pin;
		unsigned count;
		const char *first;
	} cases[] = {
		{ "demo", "1.0.8", 1, "1.0.8" },
		{ "demo", "v1.00.8+any", 1, "1.0.8" },
		{ "demo", "1.0.8-rc", 1, "1.0.8-rc" },
		{ "demo", "1.0.7", 1002, "1.0.0" }, /* two entries equal it */
		{ "demo", "3.0.0", 1002, "1.0.0" },
		{ "demo", NULL, 1002, "1.0.0" },
		{ "replaced", "1.0.8", 1002, "2.0.0" },
	};
	g_autoptr(cache_t) cache = open_cache("cache");
	struct digest key = cache_key(URL, NULL);
	g_autoptr(repo_index_writer_t) writer = repo_index_writer_new(cache);

	add_many(writer, "demo", 1);
	add_many(writer, "replaced", 1);
	add_many(writer, "replaced", 2);
	g_assert_true(repo_index_writer_publish(
		writer, &key, URL, &(struct index_entries){ 0 }, NULL));
	g_assert_true(repo_index_verify(cache, &key, NULL));

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(index_entries_t) loaded = repo_index_load(
			cache, &key, cases[i].name, cases[i].pin);
		g_autoptr(GArray) array = index_entries_unpack(loaded);

		g_assert_cmpuint(array->len, ==, cases[i].count);
		g_assert_cmpstr(loaded->packed->str, ==, cases[i].first);
	}
}

static void put_used_blob(struct cache *cache, const char *text, int hours_ago,
			  int *lease)
{
	struct digest digest = put_blob(cache, text, lease);
	g_autofree char *path = cache_key_path(cache, AREA_BLOBS, &digest);

	dirtree_set_modified(path,
			     g_get_real_time() - hours_ago * G_TIME_SPAN_HOUR);
}

/* Stores a file as the first release would, without counting it. */
static void put_foreign_blob(const struct cache *cache, unsigned number,
			     off_t size)
{
	struct digest key = digest_of(&number, sizeof(number));
	g_autofree char *path = cache_key_path(cache, AREA_BLOBS, &key);
	autofd int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	g_assert_no_errno(ftruncate(fd, size));
}

static uint64_t cache_bytes(const struct cache *cache)
{
	g_autoptr(GArray) items = quota_list(cache);

	return quota_usage(cache, items);
}

static void trim_in_another_process(struct cache *cache, uint64_t limit)
{
	int status;
	pid_t child = fork();

	if (child == 0)
		_exit(!quota_trim_lazily(cache, limit, NULL));
	g_assert_cmpint(waitpid(child, &status, 0), ==, child);
	g_assert_cmpint(status, ==, 0);
}

static void test_lazy_trim(void)
{
	const off_t limit = 1 << 20;
	g_autoptr(cache_t) cache = open_cache("cache");
	g_autofree char *large = g_strnfill(limit / 2, 'x');

	for (unsigned i = 0; i < 500; i++)
		put_foreign_blob(cache, i, 1);
	trim_in_another_process(cache, limit);

	/* The excess stays only because the cache is not measured again. */
	put_foreign_blob(cache, 500, limit);
	put_blob(cache, "small", NULL);
	g_assert_true(quota_trim_lazily(cache, limit, NULL));
	g_assert_cmpuint(cache_bytes(cache), >, limit);

	put_blob(cache, large, NULL);
	trim_in_another_process(cache, limit);
	g_assert_cmpuint(cache_bytes(cache), <=, limit);
}

static void test_eviction_order(void)
{
	g_autoptr(cache_t) cache = open_cache("cache");
	autofd int lease = -1;

	put_used_blob(cache, "new", 1, NULL);
	put_used_blob(cache, "older", 3, NULL);
	put_used_blob(cache, "leased", 4, &lease);
	put_used_blob(cache, "from the future", -1000, NULL);
	put_used_blob(cache, "used", 5, NULL);
	struct digest used = digest_of("used", 4);
	g_bytes_unref(blobs_get(cache, &used, NULL, NULL));

	g_autoptr(GArray) items = quota_list(cache);
	const uint64_t sizes[] = { 15, 6, 5, 3, 4 };
	g_assert_cmpuint(items->len, ==, G_N_ELEMENTS(sizes));
	for (unsigned i = 0; i < items->len; i++)
		g_assert_cmpuint(
			g_array_index(items, struct quota_item, i).size, ==,
			sizes[i]);
	g_assert_cmpuint(quota_usage(cache, items), ==, 33);

	g_autoptr(GArray) planned = quota_evict(cache, items, 16, true, NULL);
	g_assert_cmpuint(quota_size(planned), ==, 15 + 5);
	g_assert_true(has_blob(cache, "older"));

	g_assert_true(quota_trim(cache, 13, NULL));
	g_assert_false(has_blob(cache, "from the future"));
	g_assert_false(has_blob(cache, "older"));
	g_assert_true(has_blob(cache, "leased"));
	g_assert_true(has_blob(cache, "new"));
	g_assert_true(has_blob(cache, "used"));
}

static void test_trim_spares_what_is_in_use(void)
{
	g_autoptr(cache_t) cache = open_cache("cache");
	struct mirror_dir *mirror = mirror_dir_open(cache, GIT_URL, "", NULL);
	struct digest key = mirror->key;
	struct quota_item item;
	autofd int lease = -1;

	put_chart(cache, "1.0.0", "1.x", false);
	put_chart(cache, "2.0.0", "2.x", false);
	put_blob(cache, "2.0.0", &lease);
	g_assert_true(quota_trim(cache, 0, NULL));
	assert_selects(cache, "1.x", NULL);
	assert_selects(cache, "2.x", "2.0.0");
	g_assert_true(quota_find(cache, AREA_MIRRORS, &key, &item));

	mirror_dir_close(mirror);
	g_assert_true(quota_trim(cache, 0, NULL));
	g_assert_false(quota_find(cache, AREA_MIRRORS, &key, &item));
}

static void test_temp_files(void)
{
	g_autoptr(cache_t) cache = open_cache("cache");
	g_autoptr(temp_file_t) live = temp_file_new(cache, NULL);
	g_autofree char *orphan =
		cache_file(cache, AREA_TEMP, "chartfs-draft-x");
	g_autofree char *foreign = cache_file(cache, AREA_TEMP, "not-ours");
	g_autofree char *target = in_home("cache/target");

	g_assert_true(temp_file_write(live, "live", 4, NULL));
	write_file(orphan, "1234567");
	write_file(foreign, "x");
	g_assert_cmpuint(quota_sweep(cache, true), ==, 7);
	g_assert_true(exists(orphan));
	g_assert_cmpuint(quota_sweep(cache, false), ==, 7);
	g_assert_false(exists(orphan));
	g_assert_true(exists(foreign));

	g_assert_true(temp_file_publish(live, target, NULL));
	g_clear_pointer(&live, temp_file_free);
	assert_file(target, "live");

	struct temp_file *unpublished = temp_file_new(cache, NULL);
	g_autofree char *path = g_strdup(unpublished->path);
	temp_file_free(unpublished);
	g_assert_false(exists(path));
}

/* Exports every chart, with the salt, to the file "export". */
static char *export_all(struct cache *cache)
{
	g_autoptr(export_contents_t) contents = export_contents_new();
	char *path = in_home("export");
	autofd int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	g_ptr_array_extend_and_steal(contents->entries,
				     chart_db_list(cache, NULL));
	contents->salt = g_strdup(cache_salt(cache));
	g_assert_true(export_write(cache, contents, fd, NULL));
	return path;
}

static bool import_file(struct cache *cache, const char *path, GError **error)
{
	autofd int fd = open(path, O_RDONLY | O_CLOEXEC);
	g_autoptr(GBytes) export = fd_read_all(fd, SIZE_MAX);
	g_autoptr(export_contents_t) contents = import_inspect(export, error);

	return contents && import_apply(cache, contents, export, error);
}

static void test_export_round_trip(void)
{
	g_autoptr(cache_t) from = open_cache("from");
	g_autoptr(cache_t) to = open_cache("to");

	put_chart(from, "1.0.0", "1.x", false);
	put_chart(from, "2.0.0", "2.x", true);
	g_autofree char *path = export_all(from);
	g_assert_true(import_file(to, path, NULL));

	assert_selects(to, "1.x", "1.0.0");
	assert_selects(to, "2.x", "2.0.0");
	g_assert_true(has_blob(to, "1.0.0") && has_blob(to, "2.0.0"));
	g_assert_cmpstr(cache_salt(to), ==, cache_salt(from));

	g_autoptr(record_t) record =
		chart_db_find(to, "source", "demo", "2.0.0");
	g_assert_true(record->is_private);
}

static void test_import_refusals(void)
{
	g_autoptr(cache_t) from = open_cache("from");
	g_autoptr(cache_t) to = open_cache("to");
	GError *error = NULL;

	put_chart(from, "1.0.0", "1.x", true);
	put_chart(to, "2.0.0", "2.x", true);
	g_autofree char *path = export_all(from);
	g_assert_false(import_file(to, path, &error));
	assert_fails(&error, CHARTFS_ERROR_INVALID);

	damage(path, "demo.tgz");
	g_assert_false(import_file(to, path, &error));
	assert_fails(&error, CHARTFS_ERROR_CORRUPT);
	g_assert_false(has_blob(to, "1.0.0"));
	g_assert_cmpstr(cache_salt(to), !=, cache_salt(from));
}

int main(int argc, char **argv)
{
	g_test_init(&argc, &argv, NULL);
	add_scratch_test("/cache/open", test_open);
	add_scratch_test("/cache/newer-format", test_newer_format);
	add_scratch_test("/cache/blobs", test_blobs);
	add_scratch_test("/cache/leases", test_leases);
	add_scratch_test("/cache/chart-db", test_chart_db);
	add_scratch_test("/cache/chart-db-damage", test_chart_db_damage);
	add_scratch_test("/cache/repo-index", test_repo_index);
	add_scratch_test("/cache/repo-index-pins", test_repo_index_pins);
	add_scratch_test("/cache/eviction-order", test_eviction_order);
	add_scratch_test("/cache/lazy-trim", test_lazy_trim);
	add_scratch_test("/cache/trim-spares", test_trim_spares_what_is_in_use);
	add_scratch_test("/cache/temp-files", test_temp_files);
	add_scratch_test("/cache/export-round-trip", test_export_round_trip);
	add_scratch_test("/cache/import-refusals", test_import_refusals);
	return g_test_run();
}
