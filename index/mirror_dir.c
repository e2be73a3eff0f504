#include "index/mirror_dir.h"

#include "base/dirtree.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/url.h"
#include "index/temp_file.h"

#include <errno.h>
#include <fcntl.h>
#include <git2.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define LABEL_MAX_SIZE 65536

G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_odb_object, git_odb_object_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(git_reference, git_reference_free)

static struct mirror_dir *mirror_new(const char *directory,
				     const struct digest *key, const char *url,
				     const char *scope)
{
	struct mirror_dir *mirror = g_new(struct mirror_dir, 1);

	mirror->key = *key;
	mirror->path = g_build_filename(directory, "repository", NULL);
	mirror->url = url_redact(url);
	mirror->scope = g_strdup(scope);
	mirror->lease = -1;
	return mirror;
}

/* Waits only briefly: eviction holds its lock just while it deletes. */
static int lease_directory(const struct cache *cache, const char *directory,
			   bool create, GError **error)
{
	for (;;) {
		autofd int fd =
			open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		if (fd < 0 && errno == ENOENT && create) {
			if (!cache_prepare(cache, error))
				return -1;
			if (mkdir(directory, 0700) == 0 || errno == EEXIST)
				continue;
		} else if (fd < 0 && errno == ENOENT) {
			error_set(error, CHARTFS_ERROR_NOT_FOUND,
				  "the repository is not cached");
			return -1;
		}

		struct stat locked;
		struct stat named;
		if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_SH)) != 0 ||
		    fstat(fd, &locked) != 0) {
			error_set_errno(error, "cannot open %s", directory);
			return -1;
		}
		if (stat(directory, &named) == 0 &&
		    named.st_ino == locked.st_ino)
			return g_steal_fd(&fd);
	}
}

/* Failure is harmless: the next use writes the missing label. */
static void touch_label(const struct cache *cache, const char *directory,
			const struct mirror_dir *mirror)
{
	g_autofree char *path = g_build_filename(directory, MIRROR_LABEL, NULL);
	g_autoptr(mirror_dir_t) existing = mirror_dir_peek(cache, &mirror->key);

	if (existing) {
		utimensat(AT_FDCWD, path, NULL, 0);
		return;
	}

	g_autofree char *text =
		g_strconcat(mirror->url, "\n", mirror->scope, "\n", NULL);
	temp_file_put(cache, path, text, strlen(text), NULL);
}

struct mirror_dir *mirror_dir_open(struct cache *cache, const char *url,
				   const char *scope, bool create,
				   GError **error)
{
	struct digest key = cache_key("mirror", url, scope, NULL);
	g_autofree char *directory = cache_key_path(cache, AREA_MIRRORS, &key);
	int lease = lease_directory(cache, directory, create, error);
	if (lease < 0)
		return NULL;

	struct mirror_dir *mirror = mirror_new(directory, &key, url, scope);
	mirror->lease = lease;
	touch_label(cache, directory, mirror);
	return mirror;
}

bool mirror_dir_prepare(const struct mirror_dir *mirror, GError **error)
{
	git_repository *repository = NULL;

	git_libgit2_init();
	bool ready = git_repository_open_bare(&repository, mirror->path) == 0 ||
		     git_repository_init(&repository, mirror->path, true) == 0;
	git_repository_free(repository);
	git_libgit2_shutdown();
	return ready ||
	       fail(error, CHARTFS_ERROR_IO, "cannot create %s", mirror->path);
}

int64_t mirror_dir_modified(const struct mirror_dir *mirror, const char *name)
{
	g_autofree char *path = g_build_filename(mirror->path, name, NULL);
	struct stat status;

	return stat(path, &status) == 0 ? dirtree_modified(&status) : -1;
}

bool mirror_dir_is_filled(const struct mirror_dir *mirror)
{
	return mirror_dir_modified(mirror, MIRROR_STATE) >= 0 ||
	       mirror_dir_modified(mirror, MIRROR_PACKED_REFS) >= 0;
}

char *mirror_dir_read_state(const struct mirror_dir *mirror)
{
	g_autofree char *path =
		g_build_filename(mirror->path, MIRROR_STATE, NULL);
	char *text = NULL;

	g_file_get_contents(path, &text, NULL, NULL);
	return text;
}

char **mirror_dir_isolate(const char *path, const char *directory, char **ids,
			  GError **error)
{
	g_autoptr(GString) refs = g_string_new(NULL);
	for (size_t i = 0; ids && ids[i]; i++)
		g_string_append_printf(refs, "%.*s refs/tags/%zu\n",
				       GIT_OID_HEXSZ, ids[i], i);

	g_autofree char *loose = g_strconcat(directory, "/refs", NULL);
	g_autofree char *head = g_strconcat(directory, "/HEAD", NULL);
	g_autofree char *packed = g_strconcat(directory, "/packed-refs", NULL);
	if (!dirtree_remove(AT_FDCWD, directory) ||
	    mkdir(directory, 0700) != 0 || mkdir(loose, 0700) != 0 ||
	    !g_file_set_contents_full(head, "ref: refs/heads/none\n", -1, 0,
				      0600, NULL) ||
	    !g_file_set_contents_full(packed, refs->str, -1, 0, 0600, NULL))
		return fail_errno_null(error, "cannot create %s", directory);

	g_auto(GStrv) ours = g_get_environ();
	g_autoptr(GStrvBuilder) kept = g_strv_builder_new();
	for (char **next = ours; *next; next++)
		if (g_str_has_prefix(*next, "GIT_EXEC_PATH=") ||
		    (!g_str_has_prefix(*next, "GIT_") &&
		     !g_str_has_prefix(*next, "SSH_ASKPASS")))
			g_strv_builder_add(kept, *next);

	g_autofree char *own = g_strconcat("GIT_DIR=", directory, NULL);
	g_autofree char *objects =
		g_strconcat("GIT_OBJECT_DIRECTORY=", path, "/objects", NULL);
	g_strv_builder_add_many(kept, own, objects, "GIT_CONFIG_NOSYSTEM=1",
				"GIT_CONFIG_GLOBAL=/dev/null",
				"GIT_TERMINAL_PROMPT=0", "GIT_NO_LAZY_FETCH=1",
				NULL);
	return g_strv_builder_end(kept);
}

void mirror_dir_close(struct mirror_dir *mirror)
{
	if (!mirror)
		return;
	fd_close(&mirror->lease);
	g_free(mirror->path);
	g_free(mirror->url);
	g_free(mirror->scope);
	g_free(mirror);
}

struct mirror_dir *mirror_dir_peek(const struct cache *cache,
				   const struct digest *key)
{
	g_autofree char *directory = cache_key_path(cache, AREA_MIRRORS, key);
	g_autofree char *path = g_build_filename(directory, MIRROR_LABEL, NULL);
	autofd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	g_autoptr(GBytes) label =
		fd < 0 ? NULL : fd_read_all(fd, LABEL_MAX_SIZE);
	if (!label)
		return NULL;

	g_auto(GStrv) lines =
		g_strsplit(g_bytes_get_data(label, NULL), "\n", -1);
	if (g_strv_length(lines) != 3)
		return NULL;
	return mirror_new(directory, key, lines[0], lines[1]);
}

GPtrArray *mirror_dir_list(const struct cache *cache)
{
	GPtrArray *mirrors = g_ptr_array_new_with_free_func(
		(GDestroyNotify)mirror_dir_close);
	g_autoptr(GArray) keys = cache_list_keys(cache, AREA_MIRRORS);

	for (unsigned i = 0; i < keys->len; i++) {
		struct mirror_dir *mirror = mirror_dir_peek(
			cache, &g_array_index(keys, struct digest, i));
		if (mirror)
			g_ptr_array_add(mirrors, mirror);
	}
	return mirrors;
}

/* libgit2 checks each object that it reads against its name. */
static int read_object(const git_oid *id, void *data)
{
	g_autoptr(git_odb_object) object = NULL;

	return git_odb_read(&object, data, id);
}

static int follow_reference(git_reference *owned, void *data)
{
	g_autoptr(git_reference) reference = owned;
	const git_oid *target = git_reference_target(reference);

	return target ? read_object(target, data) : 0;
}

bool mirror_dir_verify(const struct mirror_dir *mirror, GError **error)
{
	git_repository *repository = NULL;
	git_odb *objects = NULL;
	if (access(mirror->path, F_OK) != 0 && errno == ENOENT)
		return true;

	git_libgit2_init();
	bool valid = git_repository_open_bare(&repository, mirror->path) == 0 &&
		     git_repository_odb(&objects, repository) == 0 &&
		     git_odb_foreach(objects, read_object, objects) == 0 &&
		     git_reference_foreach(repository, follow_reference,
					   objects) == 0;
	const git_error *cause = git_error_last();
	if (!valid)
		error_set(error, CHARTFS_ERROR_CORRUPT, "%s",
			  cause ? cause->message : "it cannot be read");
	git_odb_free(objects);
	git_repository_free(repository);
	git_libgit2_shutdown();
	return valid;
}
