#include "fetch/worker/git/files.h"

#include "base/path.h"

#include <limits.h>
#include <string.h>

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
	size_t path_bytes;
	unsigned depth;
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

static bool is_lfs_pointer(const char *data, size_t size)
{
	return size < LFS_POINTER_MAX_SIZE &&
	       size > strlen(LFS_POINTER_START) &&
	       memcmp(data, LFS_POINTER_START, strlen(LFS_POINTER_START)) ==
		       0 &&
	       g_strstr_len(data, (gssize)size, "\noid sha256:");
}

static GBytes *read_converted(git_repository *repository,
			      const struct git_file *file, uint64_t limit,
			      GError **error)
{
	g_autoptr(git_blob) blob = NULL;
	uint64_t size = 0;
	if (!stored_size(repository, &file->id, &size, error))
		return NULL;
	if (size > limit)
		return fail_null(error, CHARTFS_ERROR_TOO_LARGE,
				 "%s is larger than %" G_GUINT64_FORMAT
				 " bytes",
				 file->path, limit);
	if (git_blob_lookup(&blob, repository, &file->id) != 0) {
		libgit2_damaged(error);
		return NULL;
	}

	g_autoptr(GBytes) stored =
		g_bytes_new(git_blob_rawcontent(blob), git_blob_rawsize(blob));
	return git_attributes_convert(stored, file->line_ends);
}

GBytes *git_file_read(git_repository *repository, const struct git_file *file,
		      uint64_t limit, GError **error)
{
	g_autoptr(GBytes) content =
		read_converted(repository, file, limit, error);

	if (content && is_lfs_pointer(g_bytes_get_data(content, NULL),
				      g_bytes_get_size(content)))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "%s is a Git LFS pointer, and chartfs does "
				 "not fetch LFS content",
				 file->path);
	return g_steal_pointer(&content);
}

bool git_file_size(git_repository *repository, const struct git_file *file,
		   uint64_t *size, GError **error)
{
	if (file->line_ends == LINE_ENDS_KEPT)
		return stored_size(repository, &file->id, size, error);

	g_autoptr(GBytes) content =
		read_converted(repository, file, MAX_CONVERTED_SIZE, error);
	if (content)
		*size = g_bytes_get_size(content);
	return content != NULL;
}

static char *read_text(git_repository *repository, const struct git_file *file,
		       uint64_t limit, GError **error)
{
	g_autoptr(GBytes) content =
		read_converted(repository, file, limit, error);
	if (!content)
		return NULL;

	size_t size = 0;
	const char *data = g_bytes_get_data(content, &size);
	return g_strndup(size ? data : "", size);
}

char *git_file_target(git_repository *repository, const struct git_file *file,
		      GError **error)
{
	return read_text(repository, file, PATH_MAX - 1, error);
}

static void file_free(void *data)
{
	struct git_file *file = data;

	g_free(file->path);
	if (file->children)
		g_ptr_array_unref(file->children);
	g_free(file);
}

static bool is_regular(git_filemode_t mode)
{
	return mode == GIT_FILEMODE_BLOB ||
	       mode == GIT_FILEMODE_BLOB_EXECUTABLE;
}

static struct git_file *add_file(struct walk *walk,
				 const struct git_file *directory,
				 const git_tree_entry *entry, GError **error)
{
	const char *name = git_tree_entry_name(entry);
	g_autofree char *path = g_build_path("/", directory->path, name, NULL);

	if (!path_is_name(name) || g_ascii_strcasecmp(name, ".git") == 0 ||
	    g_hash_table_contains(walk->files->by_path, path))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "the commit has a path that git would not "
				 "check out: \"%.200s\" in \"%.200s\"",
				 name, directory->path);

	walk->path_bytes += strlen(path);
	if (walk->files->list->len >= MAX_FILES || walk->depth > MAX_DEPTH ||
	    walk->path_bytes > MAX_PATH_BYTES)
		return fail_null(error, CHARTFS_ERROR_TOO_LARGE,
				 "the commit has more than %d files, %d levels "
				 "or %d MiB of paths",
				 MAX_FILES, MAX_DEPTH, MAX_PATH_BYTES >> 20);

	struct git_file *file = g_new0(struct git_file, 1);
	file->path = g_steal_pointer(&path);
	file->mode = git_tree_entry_filemode(entry);
	file->id = *git_tree_entry_id(entry);
	g_ptr_array_add(directory->children, file);
	g_ptr_array_add(walk->files->list, file);
	g_hash_table_insert(walk->files->by_path, file->path, file);
	return file;
}

/* Sets *own, unless the directory has no rules of its own. */
static bool read_rules(git_tree *tree, const char *directory,
		       const struct git_attributes *outer,
		       struct git_attributes **own, GError **error)
{
	const git_tree_entry *entry =
		git_tree_entry_byname(tree, ".gitattributes");
	if (!entry || !is_regular(git_tree_entry_filemode(entry)))
		return true;

	struct git_file file = { .path = ".gitattributes",
				 .id = *git_tree_entry_id(entry) };
	g_autofree char *text = read_text(git_tree_owner(tree), &file,
					  MAX_ATTRIBUTES_SIZE, error);
	if (text)
		*own = git_attributes_parse(outer, directory, text);
	return text != NULL;
}

static bool add_directory(struct walk *walk, struct git_file *directory,
			  const struct git_attributes *outer, GError **error)
{
	g_autoptr(git_tree) tree = NULL;
	g_autoptr(git_attributes_t) own = NULL;
	if (git_tree_lookup(&tree, walk->files->repository, &directory->id))
		return libgit2_damaged(error);
	if (!read_rules(tree, directory->path, outer, &own, error))
		return false;

	const struct git_attributes *rules = own ? own : outer;
	directory->children = g_ptr_array_new();
	walk->depth++;
	for (size_t i = 0; i < git_tree_entrycount(tree); i++) {
		struct git_file *file =
			add_file(walk, directory,
				 git_tree_entry_byindex(tree, i), error);
		if (!file)
			return false;

		bool is_tree = file->mode == GIT_FILEMODE_TREE;
		struct attributes attributes = git_attributes_of(
			rules, file->path,
			is_tree || file->mode == GIT_FILEMODE_COMMIT);
		file->exported =
			directory->exported && !attributes.export_ignore;
		if (is_regular(file->mode))
			file->line_ends = attributes.line_ends;
		if (is_tree && !add_directory(walk, file, rules, error))
			return false;
	}
	walk->depth--;
	return true;
}

struct git_files *git_files_new(git_commit *commit, GError **error)
{
	g_autoptr(git_files_t) files = g_new(struct git_files, 1);
	struct git_file *root = g_new(struct git_file, 1);

	*root = (struct git_file){ .path = g_strdup(""),
				   .mode = GIT_FILEMODE_TREE,
				   .id = *git_commit_tree_id(commit),
				   .exported = true };
	files->repository = git_commit_owner(commit);
	files->list = g_ptr_array_new_with_free_func(file_free);
	files->by_path = g_hash_table_new(g_str_hash, g_str_equal);
	g_ptr_array_add(files->list, root);
	g_hash_table_insert(files->by_path, root->path, root);

	struct walk walk = { .files = files };
	return add_directory(&walk, root, NULL, error) ? g_steal_pointer(&files)
						       : NULL;
}

void git_files_free(struct git_files *files)
{
	if (!files)
		return;
	g_hash_table_unref(files->by_path);
	g_ptr_array_unref(files->list);
	g_free(files);
}

static const struct git_file *follow(const struct git_files *files,
				     const struct git_file *start,
				     const char *path, unsigned *links,
				     GError **error);

static const struct git_file *step(const struct git_files *files,
				   const struct git_file *directory,
				   const char *name, unsigned *links,
				   GError **error)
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
	if (file->mode != GIT_FILEMODE_LINK)
		return file;

	g_autofree char *target =
		git_file_target(files->repository, file, error);
	if (target && (*target == '/' || ++*links > MAX_LINKS))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "the link %s leads out of the repository, or "
				 "in a circle",
				 path);
	return target ? follow(files, directory, target, links, error) : NULL;
}

static const struct git_file *follow(const struct git_files *files,
				     const struct git_file *start,
				     const char *path, unsigned *links,
				     GError **error)
{
	g_auto(GStrv) names = g_strsplit(path, "/", -1);
	const struct git_file *file = start;

	for (char **name = names; file && *name; name++)
		file = step(files, file, *name, links, error);
	return file;
}

const struct git_file *git_files_find(const struct git_files *files,
				      const char *path, GError **error)
{
	unsigned links = 0;

	return follow(files, files->list->pdata[0], path, &links, error);
}
