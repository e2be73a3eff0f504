#include "fetch/worker/git/pack.h"

#include <git2/sys/odb_backend.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SMALL_PACK_SIZE (1 << 20)
#define MAX_SMALL_PACKS 24

static char *pack_directory(const char *repository)
{
	return g_build_filename(repository, "objects", "pack", NULL);
}

/* The path of the pack's or index's counterpart. */
static char *with_extension(const char *path, const char *extension)
{
	return g_strdup_printf("%.*s.%s", (int)(strrchr(path, '.') - path),
			       path, extension);
}

static bool has_counterpart(const char *path)
{
	bool index = g_str_has_suffix(path, ".idx");
	if (!index && !g_str_has_suffix(path, ".pack"))
		return false;

	g_autofree char *other = with_extension(path, index ? "pack" : "idx");
	return access(other, F_OK) == 0;
}

void git_pack_sweep(const char *path)
{
	g_autofree char *directory = pack_directory(path);
	g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);

	for (const char *name; listing && (name = g_dir_read_name(listing));) {
		g_autofree char *file = g_build_filename(directory, name, NULL);
		if (!has_counterpart(file))
			unlink(file);
	}
}

static GPtrArray *find_small_packs(const char *directory)
{
	GPtrArray *packs = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);

	for (const char *name; listing && (name = g_dir_read_name(listing));) {
		g_autofree char *path = g_build_filename(directory, name, NULL);
		struct stat status;
		if (g_str_has_suffix(name, ".pack") &&
		    stat(path, &status) == 0 &&
		    status.st_size < SMALL_PACK_SIZE)
			g_ptr_array_add(packs, g_steal_pointer(&path));
	}
	return packs;
}

static int insert_object(const git_oid *id, void *builder)
{
	return git_packbuilder_insert(builder, id, NULL);
}

static bool insert_pack(git_packbuilder *builder, const char *pack)
{
	g_autofree char *index = with_extension(pack, "idx");
	git_odb_backend *backend = NULL;
	if (git_odb_backend_one_pack(&backend, index) != 0)
		return false;

	int status = backend->foreach(backend, insert_object, builder);
	backend->free(backend);
	return status == 0;
}

void git_pack_combine(git_repository *repository)
{
	g_autofree char *directory =
		pack_directory(git_repository_path(repository));
	g_autoptr(GPtrArray) packs = find_small_packs(directory);
	g_autoptr(git_packbuilder) builder = NULL;
	if (packs->len <= MAX_SMALL_PACKS ||
	    git_packbuilder_new(&builder, repository) != 0)
		return;

	for (unsigned i = 0; i < packs->len; i++)
		if (!insert_pack(builder, packs->pdata[i]))
			return;
	if (git_packbuilder_write(builder, directory, 0, NULL, NULL) != 0)
		return;

	/* A reader that misses a pack looks again, and finds the new one. */
	for (unsigned i = 0; i < packs->len; i++) {
		const char *pack = packs->pdata[i];
		g_autofree char *index = with_extension(pack, "idx");
		if (!strstr(pack, git_packbuilder_name(builder)) &&
		    unlink(index) == 0)
			unlink(pack);
	}
}
