#include "fetch/worker/git/fetch.h"

#include "base/dirtree.h"
#include "base/git_ref.h"
#include "base/text.h"
#include "fetch/worker/git/process.h"
#include "fetch/worker/git/transfer.h"

#include <string.h>
#include <unistd.h>

/* Each pack slows every lookup. */
#define MAX_PACKS 24

/* How many recent commits a shallow fetch offers as bases for deltas. */
#define MAX_SHALLOW_HAVES 4

/* git lists what starts as this refspec does, but no ref matches all of it. */
#define LIST_ONLY "+%s*-chartfs-none:refs/x/*\n"

struct fetch {
	const struct job *job;
	const struct git_route *route;
	struct git_mirror *mirror;
};

/* Runs transfer, with the commits that the revisions in haves lead to. */
static bool run(const struct fetch *fetch, struct git_transfer *transfer,
		char **haves, GError **error)
{
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();

	for (; *haves; haves++) {
		g_autoptr(git_commit) commit =
			git_contents_resolve(fetch->mirror, *haves, NULL);
		if (commit)
			g_strv_builder_add(
				builder,
				git_oid_tostr_s(git_commit_id(commit)));
	}

	g_auto(GStrv) commits = transfer->haves = g_strv_builder_end(builder);
	return git_transfer_run(fetch->job, fetch->route, fetch->mirror->dir,
				transfer, error);
}

static bool download(const struct fetch *fetch, char **wants, char **haves,
		     unsigned depth, GError **error)
{
	g_autofree char *refspecs = g_strjoinv("\n", wants);
	struct git_transfer transfer = { refspecs, .depth = depth };

	return !*wants || run(fetch, &transfer, haves, error);
}

static char **choose_haves(GTree *state, unsigned depth)
{
	char **haves =
		git_state_latest(state, depth ? STATE_SHALLOW : STATE_WHOLE);

	if (!*haves) {
		g_free(haves);
		haves = git_state_latest(state, STATE_WHOLE);
	}
	for (size_t i = g_strv_length(haves); depth && i > MAX_SHALLOW_HAVES;)
		g_clear_pointer(&haves[--i], g_free);
	return haves;
}

/* Earlier versions read packed-refs, and expect all history. */
static bool may_be_shallow(const struct git_mirror *mirror)
{
	return mirror_dir_modified(mirror->dir, MIRROR_PACKED_REFS) < 0;
}

/*
 * Before version 2, listing and downloading are different HTTP requests, and a
 * server may let anyone list. So a credential joins a shared git mirror only by
 * downloading a ref. If the git mirror has one of them, the pack is empty.
 */
static bool check_download(const struct fetch *fetch, GHashTable *refs,
			   GError **error)
{
	const struct git_mirror *mirror = fetch->mirror;
	if (g_str_equal(mirror->scope, mirror->dir->scope) ||
	    !fetch->route->is_http ||
	    git_state_get(mirror->state, STATE_ACCEPTED, mirror->scope))
		return true;

	g_autoptr(GList) lines = g_hash_table_get_values(refs);
	const char *line = g_hash_table_lookup(refs, "HEAD") ?: lines->data;
	for (GList *next = lines; next; next = next->next)
		if (libgit2_has(mirror->repository, next->data))
			line = next->data;

	g_autofree char *id = g_strndup(line, COMMIT_ID_LENGTH);
	char *ids[] = { id, NULL };
	return download(fetch, ids, ids, 1, error);
}

/* Whether the expected revision is present. If so, notes it as a have. */
static bool has_expected(const struct git_mirror *mirror)
{
	g_autoptr(git_commit) commit =
		git_contents_resolve(mirror, mirror->needs.expected, NULL);

	if (commit)
		git_state_set_time(mirror->state, STATE_SHALLOW,
				   git_oid_tostr_s(git_commit_id(commit)),
				   g_get_real_time());
	return commit != NULL;
}

/*
 * Lists the needed prefixes, and on the same connection fetches the expected
 * revision if that is new. Given only that revision, git lists just what the
 * caller's git is about to ask for.
 */
static bool list_refs(const struct fetch *fetch, GError **error)
{
	struct git_mirror *mirror = fetch->mirror;
	const struct git_needs *needs = &mirror->needs;
	bool fetches = git_ref_is_revision(needs->expected) &&
		       may_be_shallow(mirror) && !has_expected(mirror);
	bool alone = fetches && !*needs->prefixes && !*needs->revisions;

	g_autoptr(GString) refspecs = g_string_new(NULL);
	if (fetches)
		g_string_append_printf(refspecs, "%s\n", needs->expected);
	if (!alone)
		g_string_append_printf(refspecs, LIST_ONLY, "HEAD");
	for (const char *const *prefix = needs->prefixes; *prefix; prefix++)
		g_string_append_printf(refspecs, LIST_ONLY, *prefix);

	int64_t now = g_get_real_time();
	g_autoptr(GStrvBuilder) prefixes = g_strv_builder_new();
	g_autoptr(GHashTable) refs = text_table_new();
	g_auto(GStrv) haves = choose_haves(mirror->state, 1);
	struct git_transfer transfer = {
		refspecs->str,	      .depth = fetches,
		.lists_tags = alone,  .is_optional = fetches,
		.prefixes = prefixes, .refs = refs
	};
	if (!run(fetch, &transfer, haves, error))
		return false;
	if (!transfer.is_version_2 && g_hash_table_size(refs) == 0)
		return fail(error, CHARTFS_ERROR_UNAVAILABLE,
			    "the server lists no refs by git's smart protocol");

	/* With no prefix, as always before version 2, every ref is listed. */
	g_auto(GStrv) listed = g_strv_builder_end(prefixes);
	git_state_put_refs(mirror->state, mirror->repository,
			   *listed ? (void *)listed : WORDS(""), refs, now);
	git_state_set(mirror->state, STATE_PROTOCOL, "",
		      transfer.is_version_2 ? "2" : "0");
	if (!transfer.is_version_2 && !check_download(fetch, refs, error))
		return false;
	git_state_set_time(mirror->state, STATE_ACCEPTED, mirror->scope, now);
	has_expected(mirror);
	return true;
}

static bool fetch_objects(const struct fetch *fetch, GError **error)
{
	struct git_mirror *mirror = fetch->mirror;
	unsigned depth = may_be_shallow(mirror) ? mirror->needs.depth : 0;
	g_auto(GStrv) wants = git_contents_missing(mirror);
	g_auto(GStrv) haves = choose_haves(mirror->state, depth);
	bool done = download(fetch, wants, haves, depth, error);

	/* This notes the new commits as later fetches' haves. */
	g_strfreev(git_contents_missing(mirror));
	return done;
}

static bool fetch_tags(const struct fetch *fetch, GError **error)
{
	g_auto(GStrv) tags = git_contents_missing_tags(fetch->mirror);
	g_auto(GStrv) targets = g_new0(char *, g_strv_length(tags) + 1);

	for (size_t i = 0; tags[i]; i++) {
		targets[i] = g_strdup(git_ref_peeled(tags[i]));
		tags[i][COMMIT_ID_LENGTH] = '\0';
	}
	return download(fetch, tags, targets, 1, error);
}

/* For an abbreviated id, or a server that sends only what its refs name. */
static bool fetch_all_history(const struct fetch *fetch, GError **error)
{
	struct git_needs asked = fetch->mirror->needs;

	fetch->mirror->needs = (struct git_needs){
		.revisions = WORDS(NULL),
		.prefixes = WORDS("refs/heads/", "refs/tags/"),
		.listed_refs = true,
		.expected = "",
	};
	bool done = list_refs(fetch, error) && fetch_objects(fetch, error);
	fetch->mirror->needs = asked;
	return done;
}

/* Deletes what killed fetches have left, and returns the number of packs. */
static unsigned sweep_packs(const struct mirror_dir *dir)
{
	g_autofree char *path = g_strconcat(dir->path, "/objects/pack", NULL);
	g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);
	unsigned files = 0;

	for (const char *name; listing && (name = g_dir_read_name(listing));) {
		g_autofree char *file = g_build_filename(path, name, NULL);
		bool is_index = g_str_has_suffix(name, ".idx");
		g_autofree char *other = g_strdup_printf(
			"%s/%.*s.%s", path, (int)strcspn(name, "."), name,
			is_index ? "pack" : "idx");

		if ((is_index || g_str_has_suffix(name, ".pack")) &&
		    access(other, F_OK) == 0)
			files++;
		else
			unlink(file);
	}
	return files / 2;
}

/* No object is dropped, so a commit outlives a force push. */
static void combine_packs(const struct job *job, const struct mirror_dir *dir)
{
	g_autofree char *directory =
		g_strconcat(dir->path, "/chartfs-git", NULL);
	g_auto(GStrv) environment =
		mirror_dir_isolate(dir->path, directory, NULL, NULL);
	struct git_process process = {
		.argv = WORDS("git", "repack", "-dnq", "--geometric=2"),
		.environment = environment,
	};

	if (environment)
		git_process_run(job, &process, NULL);
	dirtree_remove(AT_FDCWD, directory);
}

/* Applies git's own http.proxy, unless a proxy is configured for the source. */
static void choose_proxy(const struct job *job, const struct git_route *route)
{
	g_auto(GStrv) environment =
		g_environ_setenv(g_get_environ(), "GIT_DIR", "/dev/null", true);
	struct git_process query = {
		.argv = WORDS("git", "config", "--get-urlmatch", "http.proxy",
			      route->location),
		.environment = environment,
	};

	if (route->is_http && route->credential->ambient &&
	    !route->credential->proxy && git_process_run(job, &query, NULL) &&
	    query.succeeded)
		git_route_set_proxy(route, g_strchomp(query.output));
}

bool git_fetch_needs(const struct job *job, const struct git_route *route,
		     struct git_mirror *mirror, bool list, GError **error)
{
	const struct fetch fetch = { job, route, mirror };
	const char *revision = mirror->needs.revisions[0];
	GError *failure = NULL;

	sweep_packs(mirror->dir);
	choose_proxy(job, route);
	if (list && !list_refs(&fetch, error))
		return false;

	bool done = fetch_objects(&fetch, &failure);
	if (error_is(failure, CHARTFS_ERROR_NOT_FOUND) ||
	    (done && revision && git_ref_may_be_commit_id(revision) &&
	     !git_contents_has_names(mirror, NULL))) {
		g_clear_error(&failure);
		done = fetch_all_history(&fetch, &failure);
	}
	if (!done || !fetch_tags(&fetch, &failure)) {
		g_propagate_error(error, failure);
		return false;
	}

	if (sweep_packs(mirror->dir) > MAX_PACKS)
		combine_packs(job, mirror->dir);
	return true;
}
