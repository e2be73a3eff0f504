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

struct fetch {
	const struct job *job;
	const struct git_route *route;
	struct git_mirror *mirror;
};

/*
 * Fetches the ids in wants, and tells the server that we have those in haves.
 * Without a depth, each of the haves must have all its history.
 */
static bool download(const struct fetch *fetch, char **wants, char **haves,
		     unsigned depth, GError **error)
{
	g_autoptr(GString) refs = g_string_new(NULL);
	g_autoptr(GString) shallow = g_string_new(NULL);
	g_autofree char *refspecs = g_strjoinv("\n", wants);

	for (size_t i = 0; haves[i]; i++) {
		g_autoptr(git_commit) commit =
			git_contents_resolve(fetch->mirror, haves[i], NULL);
		if (!commit)
			continue;

		const char *id = git_oid_tostr_s(git_commit_id(commit));
		g_string_append_printf(refs, "%s refs/have/%zu\n", id, i);
		g_string_append_printf(shallow, "%s\n", id);
	}

	struct git_transfer transfer = {
		.refspecs = refspecs,
		.depth = depth,
		.haves = refs->str,
		.shallow = depth && shallow->len ? shallow->str : NULL,
	};
	bool done = !*wants ||
		    git_transfer_run(fetch->job, fetch->route,
				     fetch->mirror->dir, &transfer, error);
	error_set_step(error, STEP_ARCHIVE, NULL);
	return done;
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
	    !g_str_has_prefix(fetch->route->location, "http") ||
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

static bool list_refs(const struct fetch *fetch, GError **error)
{
	struct git_mirror *mirror = fetch->mirror;
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
	g_strv_builder_add(builder, "HEAD");
	g_strv_builder_addv(builder, (const char **)mirror->needs.prefixes);

	/* git lists what starts as the pattern does, but nothing matches it. */
	g_auto(GStrv) prefixes = g_strv_builder_end(builder);
	g_autoptr(GString) refspecs = g_string_new(NULL);
	for (char **prefix = prefixes; *prefix; prefix++)
		g_string_append_printf(refspecs, "+%s*-chartfs-none:refs/x/*\n",
				       *prefix);

	g_autoptr(GHashTable) refs = text_table_new();
	struct git_transfer transfer = { refspecs->str, .refs = refs };
	if (!git_transfer_run(fetch->job, fetch->route, mirror->dir, &transfer,
			      error)) {
		error_set_step(error, STEP_INDEX, NULL);
		return false;
	}
	if (!transfer.is_version_2 && g_hash_table_size(refs) == 0)
		return fail(error, CHARTFS_ERROR_UNAVAILABLE,
			    "the server lists no refs by git's smart protocol");

	/* Before version 2, a server lists every ref unasked. */
	int64_t now = g_get_real_time();
	git_state_put_refs(mirror->state, mirror->repository,
			   transfer.is_version_2 ? (void *)prefixes : WORDS(""),
			   refs, now);
	git_state_set(mirror->state, STATE_PROTOCOL, "",
		      transfer.is_version_2 ? "2" : "0");
	if (!transfer.is_version_2 && !check_download(fetch, refs, error))
		return false;
	git_state_set_time(mirror->state, STATE_ACCEPTED, mirror->scope, now);
	return true;
}

static bool fetch_objects(const struct fetch *fetch, GError **error)
{
	struct git_mirror *mirror = fetch->mirror;
	/* Earlier versions read packed-refs, and expect all history. */
	bool whole = mirror->needs.depth == 0 ||
		     mirror_dir_modified(mirror->dir, MIRROR_PACKED_REFS) >= 0;
	g_auto(GStrv) wants = git_contents_missing(mirror);
	g_auto(GStrv) haves = git_state_latest(
		mirror->state, whole ? STATE_WHOLE : STATE_SHALLOW);

	if (!whole && !*haves) {
		g_free(haves);
		haves = git_state_latest(mirror->state, STATE_WHOLE);
	}
	for (size_t i = g_strv_length(haves); !whole && i > MAX_SHALLOW_HAVES;)
		g_clear_pointer(&haves[--i], g_free);
	return download(fetch, wants, haves, whole ? 0 : mirror->needs.depth,
			error);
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
	};
	bool done = list_refs(fetch, error) && fetch_objects(fetch, error);
	g_strfreev(git_contents_missing(fetch->mirror));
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
		mirror_dir_isolate(dir->path, directory, "", NULL);
	struct git_process process = {
		.argv = WORDS("git", "repack", "-dnq", "--geometric=2"),
		.environment = environment,
	};

	if (environment)
		git_process_run(job, &process, NULL);
	g_free(process.output);
	dirtree_remove(AT_FDCWD, directory);
}

bool git_fetch_needs(const struct job *job, const struct git_route *route,
		     struct git_mirror *mirror, bool list, GError **error)
{
	const struct fetch fetch = { job, route, mirror };
	const char *revision = mirror->needs.revisions[0];
	GError *failure = NULL;

	sweep_packs(mirror->dir);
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
