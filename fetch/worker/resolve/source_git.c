/*
 * Charts kept in git, named in helm-git's syntax. What is cached is the git
 * mirror, and the chart is packaged from it on each request.
 */
#include "base/git_ref.h"
#include "base/path.h"
#include "base/version.h"
#include "fetch/worker/formats/index_yaml.h"
#include "fetch/worker/git/mirror.h"
#include "fetch/worker/resolve/git_package.h"
#include "fetch/worker/resolve/resolve.h"
#include "fetch/worker/resolve/source.h"

#include <string.h>

struct search {
	struct git_packager packager;
	const struct git_ref *reference;
	struct resolution *out;

	/* The versions of the wanted chart, and the path or URL of each. */
	GPtrArray *versions;
	GPtrArray *locations;
	char *archive_url; /* set if an index points to a git+ URL */
};

static void add_version(struct search *search, const char *version,
			const char *place)
{
	g_ptr_array_add(search->versions, g_strdup(version));
	g_ptr_array_add(search->locations, g_strdup(place));
}

/* The path or URL of the version that the request selects, or NULL. */
static const char *choose(struct search *search, GError **error)
{
	const struct request *request = search->packager.request;
	if (search->versions->len == 0)
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "there is no chart %.80s in \"%.200s\" at %s",
				 request->name, search->reference->directory,
				 search->reference->revision);

	int chosen = version_select(request, (void *)search->versions->pdata,
				    search->versions->len, error);
	if (chosen < 0)
		return NULL;
	g_free(search->out->selected);
	search->out->selected = g_strdup(search->versions->pdata[chosen]);
	return search->locations->pdata[chosen];
}

static bool read_archive(struct search *search, const char *path,
			 GError **error)
{
	const struct git_files *files = search->packager.files;
	const struct git_file *file = git_files_find(files, path, error);
	if (!file)
		return false;
	if (file->children)
		return fail(error, CHARTFS_ERROR_NOT_FOUND,
			    "%.200s is a directory", path);

	search->out->file_name = g_path_get_basename(path);
	search->out->archive = git_file_read(
		files->repository, file,
		search->packager.job->config->limits.archive_size, error);
	return search->out->archive != NULL;
}

struct unread {
	const char *start;
	size_t size;
};

static size_t feed(void *data, char *buffer, size_t size)
{
	struct unread *rest = data;

	size = MIN(size, rest->size);
	memcpy(buffer, rest->start, size);
	rest->start += size;
	rest->size -= size;
	return size;
}

static void add_index_entries(const char *name,
			      const struct index_entries *entries, void *data)
{
	struct search *search = data;
	if (strcmp(name, search->packager.request->name) != 0)
		return;

	g_autoptr(GArray) all = index_entries_unpack(entries);
	for (unsigned i = 0; i < all->len; i++) {
		struct index_entry entry =
			g_array_index(all, struct index_entry, i);

		add_version(search, entry.version, entry.url);
	}
}

/* Like helm-git, uses a committed index.yaml instead of generating one. */
static bool search_index(struct search *search, const struct git_file *index,
			 GError **error)
{
	const struct limits *limits = &search->packager.job->config->limits;
	g_autoptr(GBytes) text =
		git_file_read(search->packager.files->repository, index,
			      limits->index_size, error);
	if (!text)
		return false;

	struct unread rest = { 0 };
	rest.start = g_bytes_get_data(text, &rest.size);
	g_autoptr(yaml_stream_t) events = yaml_stream_new(feed, &rest, limits);
	const char *url =
		index_yaml_read(events, add_index_entries, search, error)
			? choose(search, error)
			: NULL;
	if (!url)
		return false;
	if (url_kind(url) == URL_GIT) {
		search->archive_url = g_strdup(url);
		return true;
	}

	g_autofree char *path =
		strstr(url, "://")
			? NULL
			: path_join(search->reference->directory, url);
	if (!path)
		return fail(error, CHARTFS_ERROR_NOT_FOUND,
			    "%s has the archive outside git", index->path);
	return read_archive(search, path, error);
}

static bool add_chart_directory(struct search *search,
				const struct git_file *directory,
				GError **error)
{
	g_autoptr(GError) cause = NULL;
	g_autoptr(chart_yaml_t) chart = git_package_describe(
		&search->packager, directory->path, &cause);

	if (chart && g_str_equal(chart->name, search->packager.request->name))
		add_version(search, chart->version, directory->path);
	if (chart || error_is(cause, CHARTFS_ERROR_NOT_FOUND))
		return true;
	g_propagate_error(error, g_steal_pointer(&cause));
	return false;
}

static bool search_sources(struct search *search, const struct git_file *top,
			   GError **error)
{
	if (!search->reference->package)
		return fail(error, CHARTFS_ERROR_NOT_FOUND,
			    "package=0 needs an index.yaml in \"%.200s\"",
			    top->path);
	if (!add_chart_directory(search, top, error))
		return false;
	for (unsigned i = 0; i < top->children->len; i++) {
		const struct git_file *child = top->children->pdata[i];

		if (child->children &&
		    !add_chart_directory(search, child, error))
			return false;
	}

	const char *directory = choose(search, error);
	if (!directory)
		return false;
	search->out->file_name =
		g_strconcat(search->packager.request->name, "-",
			    search->out->selected, ".tgz", NULL);
	search->out->archive =
		git_package(&search->packager, directory,
			    search->reference->update_dependencies, error);
	return search->out->archive != NULL;
}

static bool search_commit(struct search *search, GError **error)
{
	const struct git_files *files = search->packager.files;
	const char *path = search->reference->directory;
	const struct git_file *top = git_files_find(files, path, error);
	if (!top)
		return false;
	if (!top->children)
		return search->out->selected
			       ? read_archive(search, path, error)
			       : fail(error, CHARTFS_ERROR_NOT_FOUND,
				      "%.200s is not a directory", path);

	g_autofree char *name = path_child(top->path, "index.yaml");
	const struct git_file *index = git_files_find(files, name, NULL);
	return index && !index->children ? search_index(search, index, error)
					 : search_sources(search, top, error);
}

static bool read_mirror(struct git_mirror *mirror, void *data, GError **error)
{
	struct search *search = data;
	g_autoptr(git_commit) commit =
		git_mirror_resolve(mirror, search->reference->revision, error);
	g_autoptr(git_files_t) files =
		commit ? git_files_new(commit, error) : NULL;
	g_autoptr(GPtrArray) versions = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GPtrArray) locations = g_ptr_array_new_with_free_func(g_free);

	search->packager.files = files;
	search->versions = versions;
	search->locations = locations;
	if (mirror->stale)
		search->out->provenance = FROM_STALE_CACHE;
	else if (mirror->fetched && search->out->provenance == FROM_CACHE)
		search->out->provenance = FROM_ORIGIN;
	g_clear_pointer(&search->out->file_name, g_free);
	return files && search_commit(search, error);
}

/* Sets *archive_url, and no archive, if an index points to another URL. */
static bool search_url(const struct job *job, const struct request *request,
		       const char *url, struct resolution *out,
		       char **archive_url, GError **error)
{
	g_autoptr(git_ref_t) reference = git_ref_parse(url, error);
	if (!reference)
		return false;

	/*
	 * The request's login goes only to the server that the request named.
	 */
	const struct request without_login = { .remote = request->remote };
	const struct git_access access = {
		.remote = reference->repository,
		.request = url_same_origin(url, request->repository)
				   ? request
				   : &without_login,
	};
	const char *const revisions[] = { reference->revision, NULL };
	const struct git_needs needs = { .revisions = revisions,
					 .not_before = request->not_before };
	struct search search = { { job, NULL, request, .resolution = out },
				 reference,
				 .out = out };
	bool found = git_mirror_read(job, &access, &needs, read_mirror, &search,
				     error);

	*archive_url = search.archive_url;
	return found;
}

static struct resolution *resolve(const struct job *job,
				  const struct request *request, GError **error)
{
	g_autoptr(resolution_t) out = g_new0(struct resolution, 1);
	g_autofree char *second = NULL;
	g_autofree char *third = NULL;

	out->lease = -1;
	out->provenance = FROM_CACHE;
	if (!search_url(job, request, request->repository, out, &second,
			error) ||
	    (second && !search_url(job, request, second, out, &third, error)))
		return NULL;
	if (!out->archive)
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "the index points to another index");
	out->digest = digest_of_bytes(out->archive);
	return g_steal_pointer(&out);
}

const struct source_kind source_git = { .resolve = resolve };
