#include "index/cache.h"

#include "base/dirtree.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "index/temp_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT_PREFIX "chartfs cache "
#define LINE_MAX_SIZE 4096

struct cache {
	char *path;
	int root; /* only tells whether path is still the same directory */
	struct digest_hex salt;
};

static const char *const area_names[AREA_COUNT] = {
	[AREA_BLOBS] = "blobs",	  [AREA_INDEXES] = "indexes",
	[AREA_MIRRORS] = "git",	  [AREA_CHART_DB] = "catalog",
	[AREA_LOCKS] = "locks",	  [AREA_TEMP] = "tmp",
	[AREA_HEALTH] = "health", [AREA_RENDERS] = "sealed",
};

/* The first line of a file at the top of the cache, or NULL. */
static char *read_line(const struct cache *cache, const char *name)
{
	g_autofree char *path = g_build_filename(cache->path, name, NULL);
	autofd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	char text[LINE_MAX_SIZE] = "";

	if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0)
		return NULL;
	return g_strndup(text, strcspn(text, "\r\n"));
}

static bool write_line(const struct cache *cache, const char *name,
		       const char *line, GError **error)
{
	g_autofree char *path = g_build_filename(cache->path, name, NULL);
	g_autofree char *text = g_strconcat(line, "\n", NULL);
	g_autoptr(temp_file_t) temp = temp_file_new_unprepared(cache, error);

	return temp && temp_file_write(temp, text, strlen(text), error) &&
	       temp_file_publish(temp, path, error);
}

/* Returns 0 if the format marker is missing or damaged. */
static uint64_t read_format(const struct cache *cache)
{
	g_autofree char *line = read_line(cache, "format");

	if (!line || !g_str_has_prefix(line, FORMAT_PREFIX))
		return 0;
	return g_ascii_strtoull(line + strlen(FORMAT_PREFIX), NULL, 10);
}

static bool check_format(const struct cache *cache, GError **error)
{
	uint64_t format = read_format(cache);

	if (format <= CACHE_FORMAT)
		return true;
	return fail(error, CHARTFS_ERROR_INVALID,
		    "the cache %s has format %" G_GUINT64_FORMAT
		    ", and this chartfs knows only format %d; upgrade "
		    "chartfs or give it another --cache",
		    cache->path, format, CACHE_FORMAT);
}

static bool read_salt(const struct cache *cache, struct digest_hex *salt)
{
	g_autofree char *line = read_line(cache, "salt");
	struct digest digest;

	if (!line || !digest_parse(line, &digest, NULL))
		return false;
	*salt = digest_hex(&digest);
	return true;
}

static bool write_markers(const struct cache *cache, GError **error)
{
	struct digest_hex salt;

	if (read_format(cache) == CACHE_FORMAT && read_salt(cache, &salt))
		return true;

	/* Processes that find a cache empty together must agree on its salt. */
	g_autofree char *path = cache_file(cache, AREA_LOCKS, NULL);
	autofd int lock = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (lock < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) != 0)
		return fail_errno(error, "cannot lock %s", path);

	if (!read_salt(cache, &salt) &&
	    !write_line(cache, "salt", cache->salt.text, error))
		return false;
	return read_format(cache) >= CACHE_FORMAT ||
	       write_line(cache, "format",
			  FORMAT_PREFIX G_STRINGIFY(CACHE_FORMAT), error);
}

bool cache_prepare(const struct cache *cache, GError **error)
{
	if (!check_format(cache, error))
		return false;

	for (enum cache_area area = 0; area < AREA_COUNT; area++) {
		g_autofree char *path = cache_file(cache, area, NULL);
		/* Only the mode of the directories protects private charts. */
		if (g_mkdir_with_parents(path, 0700) != 0)
			return fail_errno(error, "cannot create %s", path);
	}
	return write_markers(cache, error);
}

struct cache *cache_open(const char *path, GError **error)
{
	g_autoptr(cache_t) cache = g_new0(struct cache, 1);

	cache->path = g_canonicalize_filename(path, NULL);
	cache->root = -1;

	g_autofree char *parent = g_path_get_dirname(cache->path);
	if (g_mkdir_with_parents(parent, 0755) == 0 &&
	    (mkdir(cache->path, 0700) == 0 || errno == EEXIST))
		cache->root =
			open(cache->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (cache->root < 0)
		return fail_errno_null(error, "cannot use %s as the cache",
				       cache->path);
	if (!check_format(cache, error))
		return NULL;

	struct digest random;
	if (getentropy(random.bytes, sizeof(random.bytes)) != 0)
		return fail_errno_null(error, "cannot get random bytes");
	cache->salt = digest_hex(&random);

	/* Each later write tries again, and warns if it fails too. */
	g_autoptr(GError) unwritable = NULL;
	if (!cache_prepare(cache, &unwritable))
		log_debug("%s", unwritable->message);
	read_salt(cache, &cache->salt);
	return g_steal_pointer(&cache);
}

void cache_close(struct cache *cache)
{
	if (!cache)
		return;
	fd_close(&cache->root);
	g_free(cache->path);
	g_free(cache);
}

bool cache_is_replaced(const struct cache *cache)
{
	struct stat opened;
	struct stat named;
	struct digest_hex salt;

	if (read_salt(cache, &salt) && strcmp(salt.text, cache->salt.text) != 0)
		return true;
	if (stat(cache->path, &named) != 0)
		return errno == ENOENT;
	return fstat(cache->root, &opened) == 0 &&
	       (opened.st_dev != named.st_dev || opened.st_ino != named.st_ino);
}

const char *cache_path(const struct cache *cache)
{
	return cache->path;
}

const char *cache_salt(const struct cache *cache)
{
	return cache->salt.text;
}

bool cache_set_salt(struct cache *cache, const char *salt, GError **error)
{
	struct digest digest;

	if (!digest_parse(salt, &digest, error))
		return false;
	cache->salt = digest_hex(&digest);
	return write_line(cache, "salt", cache->salt.text, error);
}

bool cache_has_area(const char *path, enum cache_area area)
{
	g_autofree char *inside =
		g_build_filename(path, area_names[area], NULL);

	return g_file_test(inside, G_FILE_TEST_IS_DIR);
}

char *cache_file(const struct cache *cache, enum cache_area area,
		 const char *name)
{
	return g_build_filename(cache->path, area_names[area], name, NULL);
}

char *cache_key_path(const struct cache *cache, enum cache_area area,
		     const struct digest *key)
{
	return cache_file(cache, area, digest_hex(key).text);
}

struct digest cache_key(const char *first, ...)
{
	g_autoptr(GString) joined = g_string_new(NULL);
	va_list args;

	va_start(args, first);
	for (const char *part = first; part; part = va_arg(args, const char *))
		g_string_append_len(joined, part, (ssize_t)strlen(part) + 1);
	va_end(args);
	return digest_of(joined->str, joined->len);
}

struct digest cache_source_key(const struct cache *cache, const char *url,
			       const char *scope, bool is_private)
{
	return cache_key(url, scope, is_private ? cache_salt(cache) : "", NULL);
}

bool cache_is_fresh(int64_t since, int64_t ttl)
{
	int64_t now = g_get_real_time();

	return since > 0 && since <= now && now - since < ttl;
}

int cache_open_scratch(struct cache *cache)
{
	g_autofree char *path = cache_file(cache, AREA_TEMP, NULL);
	int fd = open(path, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

	/* NFS and some FUSE filesystems lack O_TMPFILE. */
	if (fd < 0) {
		g_autoptr(temp_file_t) named =
			temp_file_new_unprepared(cache, NULL);
		fd = named ? g_steal_fd(&named->fd) : -1;
	}
	return fd >= 0 ? fd : memfd_create("chartfs", MFD_CLOEXEC);
}

GArray *cache_list_keys(const struct cache *cache, enum cache_area area)
{
	GArray *keys = g_array_new(false, false, sizeof(struct digest));
	g_autofree char *path = cache_file(cache, area, NULL);
	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
	const char *name;

	while (directory && (name = g_dir_read_name(directory))) {
		struct digest key;
		if (digest_parse(name, &key, NULL) &&
		    strcmp(name, digest_hex(&key).text) == 0)
			g_array_append_val(keys, key);
	}
	return keys;
}

bool cache_discard(const struct cache *cache, const char *path, GError **error)
{
	g_autofree char *unique = g_uuid_string_random();
	g_autofree char *name = g_strconcat(TEMP_FILE_PREFIX, unique, NULL);
	g_autofree char *aside = cache_file(cache, AREA_TEMP, name);

	/* A full disk may refuse the rename, and deleting must still work. */
	return dirtree_remove(AT_FDCWD,
			      rename(path, aside) == 0 ? aside : path) ||
	       fail_errno(error, "cannot delete %s", path);
}
