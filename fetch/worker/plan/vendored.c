#include "fetch/worker/plan/vendored.h"

#include "base/error.h"
#include "base/path.h"
#include "fetch/worker/formats/chart_archive.h"

#include <inttypes.h>
#include <string.h>

static bool is_fetched(const struct claim *claim)
{
	return claim->request || claim->packaged;
}

static char *fingerprint(GBytes *chart_yaml, const struct limits *limits)
{
	g_autoptr(chartfile_t) chart =
		chartfile_parse("", chart_yaml, limits, NULL);

	return chart ? g_strdup(chart->fingerprint) : NULL;
}

static bool same_file(const char *name, GBytes *ours, GBytes *theirs,
		      const struct limits *limits)
{
	/* Helm writes these two anew, and no template sees the lock. */
	if (strcmp(name, "Chart.lock") == 0)
		return true;
	if (!theirs || strcmp(name, "Chart.yaml") != 0)
		return theirs && g_bytes_equal(ours, theirs);

	g_autofree char *a = fingerprint(ours, limits);
	g_autofree char *b = fingerprint(theirs, limits);
	return a && g_strcmp0(a, b) == 0;
}

/* Whether an archive that Helm may have packaged holds what ours does. */
static bool same_package(const struct chart *packaged,
			 const struct chart_contents *theirs,
			 const struct limits *limits)
{
	g_autoptr(GMappedFile) file =
		g_mapped_file_new_from_fd(packaged->fd, false, NULL);
	g_autoptr(GBytes) archive = file ? g_mapped_file_get_bytes(file) : NULL;
	g_autoptr(chart_contents_t) ours =
		archive ? chart_unpack(archive, limits, NULL) : NULL;
	if (!ours || g_tree_nnodes(ours->files) != g_tree_nnodes(theirs->files))
		return false;

	for (GTreeNode *node = g_tree_node_first(ours->files); node;
	     node = g_tree_node_next(node)) {
		const char *name = g_tree_node_key(node);

		if (!same_file(name, g_tree_node_value(node),
			       g_tree_lookup(theirs->files, name), limits))
			return false;
	}
	return true;
}

/* Helm deletes every archive but those it writes or has no repository for. */
static void judge_archive(const struct plan *plan, struct copy *copy,
			  const struct chart_contents *contents,
			  const struct limits *limits)
{
	for (unsigned i = 0; i < plan->claims->len; i++) {
		const struct claim *claim = plan->claims->pdata[i];

		if (!is_fetched(claim))
			copy->current |= strcmp(copy->name, claim->name) == 0;
		else if (!copy_stands_for(copy, claim))
			continue;
		else if (claim->request)
			copy->current = copy->downloaded = true;
		else if (strcmp(copy->file, claim->packaged->archive.name) == 0)
			copy->current |=
				same_package(claim->packaged, contents, limits);
	}
}

static bool read_archive(struct plan *plan, const struct localchart *local,
			 const char *path, const char *file, GError **error)
{
	const struct fact *fact =
		snapshot_ask(local->snapshot, ASK_CONTENT, path);
	if (!snapshot_is_whole(local->snapshot))
		return true;
	if (!fact_expect(fact, FILE_REGULAR, path, error))
		return false;

	g_autoptr(chart_contents_t) contents =
		chart_unpack(fact->bytes, local->limits, error);
	if (!contents) {
		g_prefix_error(error, "%s: ", path);
		return false;
	}

	struct copy *copy = plan_add_copy(plan, file);
	copy->name = g_strdup(contents->name);
	copy->version = g_strdup(contents->version);
	copy->digest = digest_of_bytes(fact->bytes);
	judge_archive(plan, copy, contents, local->limits);
	return true;
}

static bool read_unpacked(struct plan *plan, const struct localchart *local,
			  const char *path, const char *file, GError **error)
{
	g_autofree char *name = path_child(path, "Chart.yaml");
	const struct fact *fact =
		snapshot_ask(local->snapshot, ASK_MANIFEST, name);
	const struct fact *entries =
		snapshot_ask(local->snapshot, ASK_ENTRIES, path);
	if (!snapshot_is_whole(local->snapshot) ||
	    (entries->type == FILE_DIRECTORY &&
	     !fact_next_entry(entries, NULL)))
		return true;
	if (!fact_expect(fact, FILE_REGULAR, name, error))
		return false;

	g_autoptr(chartfile_t) chart =
		chartfile_parse(name, fact->bytes, local->limits, error);
	if (!chart)
		return false;

	struct copy *copy = plan_add_copy(plan, file);
	copy->name = g_strdup(chart->name);
	copy->version = g_strdup(chart->version);
	copy->unpacked = copy->current = true;
	return true;
}

static bool read_entry(struct plan *plan, const struct localchart *local,
		       const char *entry, GError **error)
{
	const char *file = entry + 1;
	g_autofree char *name = path_child("charts", file);
	g_autofree char *path = path_child(local->directory, name);
	enum file_type type = (enum file_type)entry[0];

	if (strchr("._", *file) || g_str_has_suffix(file, ".prov"))
		return true;
	if (type == FILE_LINK)
		type = snapshot_ask(local->snapshot, ASK_TYPE, path)->type;
	if (type != FILE_DIRECTORY && g_str_has_suffix(file, ".tgz"))
		return read_archive(plan, local, path, file, error);
	if (helmignore_ignores(local->rules, name, type == FILE_DIRECTORY))
		return true;
	if (type == FILE_DIRECTORY)
		return read_unpacked(plan, local, path, file, error);
	return !snapshot_is_whole(local->snapshot) ||
	       fail(error, CHARTFS_ERROR_INVALID,
		    "%s is not a chart that Helm can load", path);
}

static bool check_place(const struct localchart *local, const char *path,
			const struct fact *fact, GError **error)
{
	if (fact->type != FILE_MISSING &&
	    !fact_expect(fact, FILE_DIRECTORY, path, error))
		return false;
	if (strcmp(fact->path, path) != 0)
		return fail(error, CHARTFS_ERROR_NOT_FOUND,
			    "%s is a symbolic link", path);
	if (helmignore_ignores(local->rules, "charts", true))
		return fail(error, CHARTFS_ERROR_INVALID,
			    ".helmignore hides %s from Helm", path);
	return true;
}

bool copies_read(struct plan *plan, const struct localchart *local,
		 const struct job *job, GError **error)
{
	g_autofree char *path = path_child(local->directory, "charts");
	const struct fact *fact =
		snapshot_ask(local->snapshot, ASK_ENTRIES, path);
	uint64_t limit = local->limits->charts_per_manifest;
	if (!check_place(local, path, fact, error))
		return false;

	for (const char *entry = NULL;
	     (entry = fact_next_entry(fact, entry));) {
		if (!read_entry(plan, local, entry, error))
			return false;
		if (plan->copies->len > limit)
			return fail(error, CHARTFS_ERROR_TOO_LARGE,
				    "%s holds more charts than "
				    "charts-per-manifest (%" PRIu64 ")",
				    path, limit);
		if (g_get_monotonic_time() > job->deadline)
			return fail(error, CHARTFS_ERROR_TIMEOUT,
				    "reading %s takes too long", path);
	}
	return true;
}

/* Whether Helm would add an archive of the same chart as an unpacked copy. */
static bool is_doubled(const struct plan *plan, const struct copy *copy)
{
	for (unsigned i = 0; copy->unpacked && i < plan->claims->len; i++) {
		const struct claim *claim = plan->claims->pdata[i];

		if (is_fetched(claim) && strcmp(claim->name, copy->name) == 0)
			return true;
	}
	return false;
}

bool copies_check(const struct plan *plan, GError **error)
{
	g_autofree char *path = path_child(plan->directory, "charts");
	const struct copy *doubled = NULL;
	bool missing = false;

	for (unsigned i = 0; i < plan->copies->len; i++) {
		const struct copy *copy = plan->copies->pdata[i];

		if (!copy->current)
			return fail(error, CHARTFS_ERROR_NOT_FOUND,
				    "%s/%s is stale: \"helm dependency build\" "
				    "would replace or delete it",
				    path, copy->file);
		if (is_doubled(plan, copy))
			doubled = copy;
	}
	for (unsigned i = 0; i < plan->claims->len; i++) {
		const struct claim *claim = plan->claims->pdata[i];

		missing |= is_fetched(claim) && !plan_find_copy(plan, claim);
	}

	if (!missing)
		return fail(error, CHARTFS_ERROR_NOT_FOUND,
			    "%s already holds every dependency", path);
	if (doubled)
		return fail(error, CHARTFS_ERROR_NOT_FOUND,
			    "%s/%s holds %s %s unpacked, and \"helm dependency "
			    "build\" would add a second copy",
			    path, doubled->file, doubled->name,
			    doubled->version);
	return true;
}
