/*
 * Charts kept in git, named in helm-git's syntax. What is cached is the git
 * mirror, and the chart is packaged from it on each request.
 *
 * Helm asks helm-git for two files: index.yaml, and then an archive. For each,
 * helm-git returns the committed file of that name if there is one. Otherwise
 * it packages and indexes the charts in the directory and in its children.
 */
#include "base/git_ref.h"
#include "base/path.h"
#include "fetch/worker/formats/index_yaml.h"
#include "fetch/worker/git/mirror.h"
#include "fetch/worker/resolve/git_package.h"
#include "fetch/worker/resolve/index_select.h"
#include "fetch/worker/resolve/resolve.h"
#include "fetch/worker/resolve/source.h"

#include <string.h>

struct search {
	struct git_packager packager;
	const struct git_ref *reference;
	struct resolution *out;
	struct index_entries *entries; /* of the wanted chart */
	char **archive_url;	       /* as for search_url() */
};

/* Adds directory if it has the wanted chart. See find_sources(). */
static bool add_source(const struct search *search, GTree *sources,
		       const struct git_file *directory, const char *wanted,
		       GError **error)
{
	const struct git_packager *packager = &search->packager;
	if (!git_files_find_file(packager->files, directory->path,
				 "Chart.yaml"))
		return true;

	g_autoptr(chart_yaml_t) chart =
		git_package_describe(packager, directory->path, error);
	if (!chart || !g_str_equal(chart->name, packager->request->name))
		return chart != NULL;

	g_autofree char *name =
		g_strconcat(chart->name, "-", chart->version, ".tgz", NULL);
	const struct git_file *rival = g_tree_lookup(sources, name);
	if (rival && g_str_equal(name, wanted) &&
	    !git_oid_equal(&rival->id, &directory->id))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "both \"%.200s\" and \"%.200s\" make %.200s, and "
			    "helm-git may take either",
			    rival->path, directory->path, name);
	g_tree_insert(sources, g_steal_pointer(&name), (void *)directory);
	return true;
}

/*
 * The directories that helm-git would package as the wanted chart, by the names
 * of their archives. Fails if two that differ make the archive named wanted.
 */
static GTree *find_sources(const struct search *search,
			   const struct git_file *top, const char *wanted,
			   GError **error)
{
	g_autoptr(GTree) sources =
		g_tree_new_full((void *)strcmp, NULL, g_free, NULL);

	if (!search->reference->package)
		return g_steal_pointer(&sources);
	if (!add_source(search, sources, top, wanted, error))
		return NULL;
	for (unsigned i = 0; i < top->children->len; i++) {
		const struct git_file *child = top->children->pdata[i];

		if (child->children &&
		    !add_source(search, sources, child, wanted, error))
			return NULL;
	}
	return g_steal_pointer(&sources);
}

static const struct git_file *find_directory(const struct search *search,
					     const char *path, GError **error)
{
	const struct git_file *file =
		git_files_find(search->packager.files, path, error);

	if (file && !file->children)
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "%.200s is not a directory", path);
	return file;
}

/*
 * helm-git looks for a committed file at "DIRECTORY/NAME", so it finds none if
 * the directory is empty or starts with a slash. We then use one only if there
 * are no sources, where helm-git fails.
 */
static bool prefers_committed(const struct search *search,
			      const struct git_file *directory)
{
	return *directory->path && !search->reference->leading_slash;
}

/* Does what helm-git does when it is asked for the archive at path. */
static bool get_archive(struct search *search, const char *path, GError **error)
{
	const char *name = path_name(path);
	g_autofree char *parent = path_parent(path);
	const struct git_file *top = find_directory(search, parent, error);
	if (!top)
		return false;

	const struct git_file *committed =
		git_files_find_file(search->packager.files, top->path, name);
	const struct git_file *source = NULL;
	if (!committed || !prefers_committed(search, top)) {
		g_autoptr(GTree) sources =
			find_sources(search, top, name, error);

		if (!sources)
			return false;
		source = g_tree_lookup(sources, name);
	}
	if (!source && !committed)
		return fail(
			error, CHARTFS_ERROR_NOT_FOUND,
			"%.200s is not committed, and no chart there makes it",
			path);

	struct git_packager packager = search->packager;
	packager.top = top;
	g_free(search->out->file_name);
	search->out->file_name = g_strdup(name);
	search->out->archive =
		source ? git_package(&packager, source->path,
				     search->reference->update_dependencies,
				     error)
		       : git_file_read(
				 packager.files->repository, committed,
				 packager.job->config->limits.archive_size,
				 error);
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

static void keep_entries(const char *name, const struct index_entries *entries,
			 void *data)
{
	struct search *search = data;
	if (strcmp(name, search->packager.request->name) != 0)
		return;

	g_string_truncate(search->entries->packed, 0);
	g_string_append_len(search->entries->packed, entries->packed->str,
			    (ssize_t)entries->packed->len);
}

static bool read_index(struct search *search, const struct git_file *index,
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
	return index_yaml_read(events, keep_entries, search, error);
}

static gboolean add_version(void *name, G_GNUC_UNUSED void *source, void *data)
{
	struct search *search = data;
	const char *rest =
		(char *)name + strlen(search->packager.request->name) + 1;
	g_autofree char *version =
		g_strndup(rest, strlen(rest) - strlen(".tgz"));

	index_entries_add(search->entries,
			  &(struct index_entry){ version, name, "" });
	return false;
}

/* Fills search->entries from what helm-git would return as index.yaml. */
static bool list_versions(struct search *search, const struct git_file *top,
			  GError **error)
{
	const struct git_file *index = git_files_find_file(
		search->packager.files, top->path, "index.yaml");
	if (index && prefers_committed(search, top))
		return read_index(search, index, error);
	if (!index && !search->reference->package)
		return fail(error, CHARTFS_ERROR_NOT_FOUND,
			    "package=0 needs an index.yaml in \"%.200s\"",
			    top->path);

	g_autoptr(GTree) sources = find_sources(search, top, "", error);
	if (!sources)
		return false;
	if (index && g_tree_nnodes(sources) == 0)
		return read_index(search, index, error);
	g_tree_foreach(sources, add_version, search);
	return true;
}

static bool search_directory(struct search *search, GError **error)
{
	const struct request *request = search->packager.request;
	const struct git_ref *reference = search->reference;
	const struct git_file *top =
		find_directory(search, reference->directory, error);
	if (!top || !list_versions(search, top, error))
		return false;

	g_autoptr(GArray) all = index_entries_unpack(search->entries);
	if (all->len == 0)
		return fail(error, CHARTFS_ERROR_NOT_FOUND,
			    "there is no chart %.80s in \"%.200s\" at %s",
			    request->name, reference->directory,
			    reference->revision);

	const struct index_entry *entry =
		index_select(request, all, false, error);
	if (!entry)
		return false;
	g_free(search->out->selected);
	search->out->selected = g_strdup(entry->version);
	if (url_kind(entry->url) == URL_GIT) {
		*search->archive_url = g_strdup(entry->url);
		return true;
	}

	g_autofree char *path =
		*entry->url && !strstr(entry->url, "://")
			? path_join(reference->directory, entry->url)
			: NULL;
	if (!path)
		return fail(
			error, CHARTFS_ERROR_NOT_FOUND,
			"the index in \"%.200s\" has the archive outside git",
			reference->directory);
	return get_archive(search, path, error);
}

static bool read_mirror(struct git_mirror *mirror, void *data, GError **error)
{
	struct search *search = data;
	g_autoptr(git_commit) commit = git_contents_resolve(
		mirror, search->reference->revision, error);
	g_autoptr(git_files_t) files =
		commit ? git_files_new(commit, error) : NULL;
	g_autoptr(index_entries_t) entries = index_entries_new();

	search->packager.files = files;
	search->entries = entries;
	if (mirror->stale)
		search->out->provenance = FROM_STALE_CACHE;
	else if (mirror->fetched && search->out->provenance == FROM_CACHE)
		search->out->provenance = FROM_ORIGIN;
	if (!files)
		return false;
	return search->archive_url
		       ? search_directory(search, error)
		       : get_archive(search, search->reference->directory,
				     error);
}

/*
 * With archive_url, url names a directory; if an index there points to another
 * URL, this sets *archive_url and no archive. Without, url names an archive.
 */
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
	const struct request without_login = { .remote = request->remote,
					       .project = request->project };
	const struct git_access access = {
		.remote = reference->repository,
		.request = url_same_origin(url, request->repository)
				   ? request
				   : &without_login,
	};
	const char *const revisions[] = { reference->revision, NULL };
	/* helm-git runs "git checkout". */
	const struct git_needs needs = { .revisions = revisions,
					 .depth = 1,
					 .expected = reference->revision,
					 .branch_first = true,
					 .not_before = request->not_before };
	struct search search = { .packager = { .job = job,
					       .request = request,
					       .resolution = out },
				 .reference = reference,
				 .out = out,
				 .archive_url = archive_url };
	return git_mirror_read(job, &access, &needs, read_mirror, &search,
			       error);
}

static struct resolution *resolve(const struct job *job,
				  const struct request *request, GError **error)
{
	g_autoptr(resolution_t) out = g_new0(struct resolution, 1);
	g_autofree char *second = NULL;

	out->lease = -1;
	out->provenance = FROM_CACHE;
	if (!search_url(job, request, request->repository, out, &second,
			error) ||
	    (second && !search_url(job, request, second, out, NULL, error)))
		return NULL;
	out->digest = digest_of_bytes(out->archive);
	return g_steal_pointer(&out);
}

const struct source_kind source_git = { .resolve = resolve };
