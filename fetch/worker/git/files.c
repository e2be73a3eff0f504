#include "fetch/worker/git/files.h"

#include "base/path.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

/* A few small trees that repeat one another can describe billions of files. */
#define MAX_FILES 500000
#define MAX_PATH_BYTES (64 << 20)
#define MAX_DEPTH 256

#define MAX_LINKS 40
#define MAX_ATTRIBUTES_SIZE (1 << 20)
#define MAX_CONVERTED_SIZE (256 << 20)

#define LFS_POINTER_START "version https://git-lfs.github.com/spec/"
#define LFS_POINTER_MAX_SIZE 1024

struct walk {
	struct git_files *files;
	GPtrArray *rules; /* of the directories that it is in */
	size_t path_bytes;
};

static bool stored_size(git_repository *repository, const git_oid *id,
			uint64_t *size, GError **error)
{
	g_autoptr(git_odb) objects = NULL;
	git_object_t type = GIT_OBJECT_INVALID;
	size_t length = 0;

	if (git_repository_odb(&objects, repository) != 0 ||
	    git_odb_read_header(&length, &type, objects, id) != 0)
		return libgit2_damaged(error);
	*size = length;
	return true;
}

static GString *read_blob(git_repository *repository,
			  const struct git_file *file, uint64_t limit,
			  GError **error)
{
	g_autoptr(git_blob) blob = NULL;
	uint64_t size = 0;
	if (!stored_size(repository, &file->id, &size, error))
		return NULL;
	if (size > limit)
		return fail_null(error, CHARTFS_ERROR_TOO_LARGE,
				 "%s is larger than %" PRIu64 " bytes",
				 file->path, limit);
	if (git_blob_lookup(&blob, repository, &file->id) == 0)
		return git_attributes_convert(git_blob_rawcontent(blob),
					      git_blob_rawsize(blob),
					      file->attributes.line_ends);
	libgit2_damaged(error);
	return NULL;
}

GBytes *git_file_read(git_repository *repository, const struct git_file *file,
		      uint64_t limit, GError **error)
{
	g_autoptr(GString) content = read_blob(repository, file, limit, error);
	if (!content)
		return NULL;
	if (content->len < LFS_POINTER_MAX_SIZE &&
	    g_str_has_prefix(content->str, LFS_POINTER_START) &&
	    strstr(content->str, "\noid sha256:"))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "%s is a Git LFS pointer, and chartfs does "
				 "not fetch LFS content",
				 file->path);
	return g_string_free_to_bytes(g_steal_pointer(&content));
}

bool git_file_size(git_repository *repository, const struct git_file *file,
		   uint64_t *size, GError **error)
{
	if (file->attributes.line_ends == LINE_ENDS_KEPT)
		return stored_size(repository, &file->id, size, error);

	g_autoptr(GString) content =
		read_blob(repository, file, MAX_CONVERTED_SIZE, error);
	*size = content ? content->len : 0;
	return content != NULL;
}

static void file_free(void *data)
{
	struct git_file *file = data;

	g_free(file->path);
	g_clear_pointer(&file->children, g_ptr_array_unref);
	g_free(file);
}

static bool check_path(struct walk *walk, const char *path, const char *name,
		       unsigned depth, GError **error)
{
	if (!path_is_name(name) || g_ascii_strcasecmp(name, ".git") == 0 ||
	    g_hash_table_contains(walk->files->by_path, path))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "the commit has a path that git would not check "
			    "out: \"%.400s\"",
			    path);

	walk->path_bytes += strlen(path);
	if (g_hash_table_size(walk->files->by_path) >= MAX_FILES ||
	    depth >= MAX_DEPTH || walk->path_bytes > MAX_PATH_BYTES)
		return fail(error, CHARTFS_ERROR_TOO_LARGE,
			    "the commit has more than %d files, %d levels or "
			    "%d MiB of paths",
			    MAX_FILES, MAX_DEPTH, MAX_PATH_BYTES >> 20);
	return true;
}

static bool add_rules(struct walk *walk, git_tree *tree, unsigned depth,
		      GError **error)
{
	struct git_file file = { .path = ".gitattributes" };
	const git_tree_entry *entry = git_tree_entry_byname(tree, file.path);
	if (!entry || !S_ISREG(git_tree_entry_filemode(entry)))
		return true;

	file.id = *git_tree_entry_id(entry);
	g_autoptr(GString) text = read_blob(walk->files->repository, &file,
					    MAX_ATTRIBUTES_SIZE, error);
	if (text)
		git_attributes_add(walk->rules, depth, text->str);
	return text != NULL;
}

static struct git_file *add_file(struct walk *walk, const char *path,
				 git_filemode_t mode, const git_oid *id)
{
	struct git_file *file = g_new(struct git_file, 1);
	bool is_directory = !S_ISREG(mode) && !S_ISLNK(mode);

	*file = (struct git_file){ g_strdup(path), mode, *id,
				   .attributes = git_attributes_of(
					   walk->rules, path, is_directory) };
	if (!S_ISREG(mode))
		file->attributes.line_ends = LINE_ENDS_KEPT;
	g_hash_table_insert(walk->files->by_path, file->path, file);
	return file;
}

static bool add_children(struct walk *walk, struct git_file *directory,
			 unsigned depth, GError **error)
{
	g_autoptr(git_tree) tree = NULL;
	unsigned outer_rules = walk->rules->len;
	if (git_tree_lookup(&tree, walk->files->repository, &directory->id))
		return libgit2_damaged(error);
	if (!add_rules(walk, tree, depth, error))
		return false;

	directory->children = g_ptr_array_new();
	for (size_t i = 0; i < git_tree_entrycount(tree); i++) {
		const git_tree_entry *entry = git_tree_entry_byindex(tree, i);
		const char *name = git_tree_entry_name(entry);
		g_autofree char *path = path_child(directory->path, name);
		if (!check_path(walk, path, name, depth, error))
			return false;

		struct git_file *file =
			add_file(walk, path, git_tree_entry_filemode(entry),
				 git_tree_entry_id(entry));
		g_ptr_array_add(directory->children, file);
		if (S_ISDIR(file->mode) &&
		    !add_children(walk, file, depth + 1, error))
			return false;
	}
	g_ptr_array_set_size(walk->rules, (int)outer_rules);
	return true;
}

struct git_files *git_files_new(git_commit *commit, GError **error)
{
	g_autoptr(git_files_t) files = g_new(struct git_files, 1);
	g_autoptr(GPtrArray) rules = git_attributes_new();
	struct walk walk = { files, rules, 0 };

	files->repository = git_commit_owner(commit);
	files->by_path =
		g_hash_table_new_full(g_str_hash, g_str_equal, NULL, file_free);

	struct git_file *root = add_file(&walk, "", GIT_FILEMODE_TREE,
					 git_commit_tree_id(commit));
	return add_children(&walk, root, 0, error) ? g_steal_pointer(&files)
						   : NULL;
}

void git_files_free(struct git_files *files)
{
	g_hash_table_unref(files->by_path);
	g_free(files);
}

char *git_file_target(git_repository *repository, const struct git_file *file,
		      GError **error)
{
	GString *target = read_blob(repository, file, PATH_MAX - 1, error);

	return target ? g_string_free(target, false) : NULL;
}

/* The entry of a directory, without following it if it is a link. */
static const struct git_file *find_entry(const struct git_files *files,
					 const struct git_file *directory,
					 const char *name, GError **error)
{
	g_autofree char *path = path_join(directory->path, name);
	if (!path)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "a path leads out of the repository");

	const struct git_file *file = g_hash_table_lookup(files->by_path, path);
	if (!file)
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "there is no file or directory \"%s\"", path);
	if (file->mode == GIT_FILEMODE_COMMIT)
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "%s is a submodule, whose files are in "
				 "another repository",
				 path);
	return file;
}

const struct git_file *git_files_find(const struct git_files *files,
				      const char *path, GError **error)
{
	const struct git_file *found = g_hash_table_lookup(files->by_path, "");
	g_autofree char *names = g_strdup(path);
	unsigned links = 0;

	for (char *rest = names; found && rest;) {
		const struct git_file *file =
			find_entry(files, found, strsep(&rest, "/"), error);
		if (!file || !S_ISLNK(file->mode)) {
			found = file;
			continue;
		}

		g_autofree char *target =
			git_file_target(files->repository, file, error);
		if (!target)
			return NULL;
		if (*target == '/' || ++links > MAX_LINKS)
			return fail_null(error, CHARTFS_ERROR_INVALID,
					 "the link %s leads out of the "
					 "repository, or in a circle",
					 file->path);
		rest = g_strjoin("/", target, rest, NULL);
		g_free(names);
		names = rest;
	}
	return found;
}

const struct git_file *git_files_find_file(const struct git_files *files,
					   const char *directory,
					   const char *name)
{
	g_autofree char *path = path_child(directory, name);
	const struct git_file *file = git_files_find(files, path, NULL);

	return file && !file->children ? file : NULL;
}
