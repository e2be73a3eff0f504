#include "fs/catalog/readdir.h"

#include "base/error.h"
#include "base/path.h"
#include "fetch/protocol/git_call.h"
#include "fs/catalog/path.h"

#include <string.h>

ino_t catalog_inode(const char *path, uint64_t generation)
{
	return projected_inode(0, path, generation) & ~PROJECTED_INODE_BIT;
}

/* Adds the first step from directory towards subject, if it lies that way. */
static void add(struct dirents *entries, const char *directory,
		const struct catalog_path *subject)
{
	g_autofree char *path = catalog_path_format(subject);
	if (!path || !path_contains(directory, path) ||
	    g_str_equal(directory, path))
		return;

	char *name = path + strlen(directory) + 1;
	char *end = strchrnul(name, '/');
	bool is_file = subject->kind == CATALOG_ARCHIVE && !*end;
	*end = '\0';
	dirents_add(entries, name, is_file ? S_IFREG : S_IFDIR,
		    catalog_inode(path, 0));
}

static bool add_charts(struct dirents *entries, struct engine *engine,
		       const char *directory, GError **error)
{
	g_autoptr(GVariant) reply =
		engine_ask(engine, CALL_LISTING, g_variant_new("()"),
			   LISTING_TYPE, NULL, error);
	if (!reply)
		return false;

	g_autoptr(GVariantIter) charts = NULL;
	struct catalog_path chart;
	g_variant_get(reply, LISTING_TYPE, &charts);
	while (g_variant_iter_next(charts, "(&s&s&s&s)", &chart.repository,
				   &chart.name, &chart.version, NULL)) {
		chart.kind = CATALOG_CHART;
		add(entries, directory, &chart);
		chart.kind = CATALOG_ARCHIVE;
		add(entries, directory, &chart);
	}
	return true;
}

static bool add_revisions(struct dirents *entries, struct engine *engine,
			  const char *directory, GError **error)
{
	const struct git_call call = { .operation = GIT_CALL_LIST };
	g_autoptr(GVariant) reply =
		engine_ask(engine, CALL_GIT, git_call_to_variant(&call),
			   GIT_LIST_TYPE, NULL, error);
	if (!reply)
		return false;

	GVariantIter revisions;
	struct catalog_path revision = { .kind = CATALOG_REVISION };
	g_variant_iter_init(&revisions, reply);
	while (g_variant_iter_next(&revisions, "(^&ay^&ay)",
				   &revision.repository, &revision.version))
		add(entries, directory, &revision);
	return true;
}

struct dirents *catalog_readdir(struct engine *engine, const char *directory,
				GError **error)
{
	g_autoptr(dirents_t) entries = dirents_new(catalog_inode(directory, 0));
	const char *top;

	for (size_t i = 0; !*directory && (top = catalog_path_top(i)); i++)
		dirents_add(entries, top, S_IFDIR, catalog_inode(top, 0));
	if (*directory &&
	    !(g_str_has_prefix(directory, "git") ? add_revisions : add_charts)(
		    entries, engine, directory, error))
		return NULL;
	return g_steal_pointer(&entries);
}
