/* "helm pull", from the cache. */
#include "cli/helm/subcommands.h"

#include "base/error.h"
#include "base/path.h"
#include "cli/common/staging.h"
#include "cli/helm/hard_refresh.h"
#include "cli/helm/project_mark.h"
#include "cli/helm/reference.h"

/* The directory to write in, as the flags spell it. */
static char *output_path(const struct helm_args *args)
{
	const char *below =
		args->untar && args->untardir ? args->untardir : ".";

	return *below == '/' ? g_strdup(below)
			     : g_build_filename(args->destination ?: ".", below,
						NULL);
}

static char *output_directory(const struct helm_args *args)
{
	g_autofree char *path = output_path(args);

	return helm_args_clean_path(path);
}

char *helm_pull_place(const struct helm_args *args)
{
	return args->untardir ? output_directory(args) : g_strdup(".");
}

static bool check_untardir(const struct helm_args *args, GError **error)
{
	g_autofree char *path = output_path(args);
	g_autofree char *inside = path_join("", path);

	return !args->untar || *path == '/' || inside ||
	       fail(error, CHARTFS_ERROR_NOT_FOUND,
		    "some versions of helm refuse to unpack in %s", path);
}

static bool save(const struct helm_args *args,
		 const struct reference *reference, GError **error)
{
	const struct chart *chart = reference->chart;
	g_autofree char *directory = output_directory(args);
	if (!args->untar && !g_file_test(directory, G_FILE_TEST_IS_DIR))
		return fail(error, CHARTFS_ERROR_NOT_FOUND,
			    "%s is no directory", directory);

	const struct chart_entry *entry =
		args->untar ? &chart->root : &chart->archive;
	g_autoptr(staging_t) staging = staging_open_outside(directory, error);
	if (!staging ||
	    !chart_write(chart, entry, staging->fd, entry->name, error))
		return false;
	if (!args->untar)
		return staging_replace(staging, entry->name, error);
	return reference->for_project
		       ? project_mark_publish(staging, reference->request,
					      chart, error)
		       : staging_publish(staging, entry->name, error);
}

bool helm_pull(struct engine *engine, const struct helm_args *args,
	       GError **error)
{
	g_autoptr(GPtrArray) references =
		g_ptr_array_new_with_free_func((GDestroyNotify)reference_free);
	g_autofree char *place = helm_pull_place(args);

	if (!check_untardir(args, error))
		return false;
	for (unsigned i = 0; i < args->operands->len; i++) {
		struct reference *next = reference_read(
			engine, args, args->operands->pdata[i], place, error);
		if (!next)
			return false;

		g_ptr_array_add(references, next);
		next->request->not_before =
			hard_refresh_note_pull(engine, next->request);
		if (!reference_fetch(next, engine, args, error))
			return false;
	}
	for (unsigned i = 0; i < references->len; i++)
		if (!save(args, references->pdata[i], error))
			return false;
	for (unsigned i = 0; i < references->len; i++)
		reference_announce(references->pdata[i]);
	return true;
}
