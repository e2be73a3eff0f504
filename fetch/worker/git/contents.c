#include "fetch/worker/git/contents.h"

#include "base/git_ref.h"
#include "base/text.h"

#include <string.h>

/* In the order that git tries them. */
static const char *const namespaces[] = { "", "refs/", "refs/tags/",
					  "refs/heads/" };

void git_contents_clear(struct git_mirror *mirror)
{
	g_clear_pointer(&mirror->repository, git_repository_free);
	for (int i = 0; i < STATE_TABLES; i++)
		g_clear_pointer(&mirror->state[i], g_tree_unref);
}

void git_contents_load(struct git_mirror *mirror)
{
	git_contents_clear(mirror);
	mirror->repository = git_library_open(mirror->dir->path);
	git_state_load(mirror->state, mirror->dir, mirror->repository);
}

char **git_contents_prefixes(const struct git_needs *needs)
{
	g_autoptr(GStrvBuilder) prefixes = g_strv_builder_new();

	if (needs->prefixes)
		g_strv_builder_addv(prefixes, (const char **)needs->prefixes);
	for (const char *const *name = needs->revisions; *name; name++)
		for (size_t i = 0; i < G_N_ELEMENTS(namespaces); i++) {
			g_autofree char *prefix =
				g_strconcat(namespaces[i], *name, NULL);

			if (!git_ref_is_commit_id(*name))
				g_strv_builder_add(prefixes, prefix);
		}
	return g_strv_builder_end(prefixes);
}

/* Whether a prefix may be a ref that the user named. git always adds HEAD. */
static bool is_name(const char *prefix)
{
	return git_ref_is_revision(prefix) && !g_str_equal(prefix, "HEAD");
}

/* git tries "main" as "refs/main" and the like too, which hardly ever exist. */
static bool is_unlikely(const char *prefix)
{
	bool is_usual = g_str_has_prefix(prefix, "refs/heads/") ||
			g_str_has_prefix(prefix, "refs/tags/");

	return is_name(prefix) &&
	       (!is_usual || g_str_has_suffix(prefix, "/HEAD"));
}

int64_t git_contents_confirmed(const struct git_mirror *mirror, bool lenient)
{
	GTree *listed = mirror->state[STATE_LISTED];
	int64_t oldest = git_state_time(mirror->state[STATE_ACCEPTED],
					mirror->upstream->scope);

	for (const char *const *next = mirror->needs.prefixes; *next; next++) {
		g_autofree char *prefix = g_strdup(*next);
		int64_t latest = 0;

		for (size_t end = strlen(prefix) + 1; end-- > 0;) {
			prefix[end] = '\0';
			latest = MAX(latest, git_state_time(listed, prefix));
		}
		if (!lenient || !is_unlikely(*next))
			oldest = MIN(oldest, latest);
	}
	return oldest;
}

static const char *find_ref(const struct git_mirror *mirror,
			    const char *namespace, const char *name)
{
	g_autofree char *whole = g_strconcat(namespace, name, NULL);

	return g_tree_lookup(mirror->state[STATE_REF], whole);
}

static bool find_id(const struct git_mirror *mirror, const char *revision,
		    git_oid *id)
{
	if (git_ref_is_commit_id(revision))
		return git_oid_fromstr(id, revision) == 0;

	const char *text = NULL;
	if (mirror->needs.branch_first && is_name(revision))
		text = find_ref(mirror, "refs/heads/", revision);
	for (size_t i = 0; !text && i < G_N_ELEMENTS(namespaces); i++)
		text = find_ref(mirror, namespaces[i], revision);
	if (text)
		return git_oid_fromstr(id, text) == 0;

	g_autoptr(git_odb) odb = NULL;
	git_oid prefix;
	return git_ref_may_be_commit_id(revision) && mirror->repository &&
	       git_oid_fromstrp(&prefix, revision) == 0 &&
	       git_repository_odb(&odb, mirror->repository) == 0 &&
	       git_odb_exists_prefix(id, odb, &prefix, strlen(revision)) == 0;
}

static bool no_such_revision(const char *revision, GError **error)
{
	return fail(error, CHARTFS_ERROR_NOT_FOUND,
		    "there is no branch, tag or commit \"%.200s\"", revision);
}

bool git_contents_has_names(const struct git_mirror *mirror, GError **error)
{
	const struct git_needs *needs = &mirror->needs;
	const char *absent = NULL;
	git_oid id;

	for (const char *const *name = needs->revisions; *name; name++) {
		g_auto(GStrv) children = git_contents_children(mirror, *name);

		if (!find_id(mirror, *name, &id) &&
		    !(needs->partial_names && *children))
			return no_such_revision(*name, error);
	}
	for (const char *const *name = needs->prefixes;
	     *name && !*needs->revisions; name++) {
		if (is_name(*name) && find_ref(mirror, "", *name))
			return true;
		absent = is_name(*name) ? *name : absent;
	}
	return !absent || no_such_revision(absent, error);
}

/* Every commit in a git mirror has its whole tree, but may lack its parents. */
static bool has_history(const struct git_mirror *mirror, const git_oid *tip,
			GHashTable *seen)
{
	g_autoptr(GArray) queue = g_array_new(false, false, sizeof(git_oid));
	unsigned level = 0;

	g_array_append_vals(queue, tip, 1);
	for (unsigned i = 0, next_level = 0; i < queue->len; i++) {
		git_oid id = g_array_index(queue, git_oid, i);
		g_autofree char *hex = g_strdup(git_oid_tostr_s(&id));
		g_autoptr(git_commit) commit = NULL;

		if (i == next_level) {
			next_level = queue->len;
			level++;
		}
		if (!g_hash_table_add(seen, g_strdup(hex)))
			continue;
		if (git_commit_lookup(&commit, mirror->repository, &id) != 0)
			return false;
		if (level == mirror->needs.depth ||
		    g_tree_lookup(mirror->state[STATE_WHOLE], hex))
			continue;
		for (unsigned p = 0; p < git_commit_parentcount(commit); p++)
			g_array_append_vals(queue,
					    git_commit_parent_id(commit, p), 1);
	}
	return true;
}

/* seen holds commits that are known to have all their history. */
static bool has_object(struct git_mirror *mirror, const git_oid *id,
		       GHashTable *seen)
{
	g_autoptr(git_object) object = NULL;
	g_autoptr(git_commit) commit = NULL;
	if (!mirror->repository ||
	    git_object_lookup(&object, mirror->repository, id, GIT_OBJECT_ANY))
		return false;
	if (git_object_peel((void *)&commit, object, GIT_OBJECT_COMMIT) != 0)
		return true;

	bool whole = mirror->needs.depth == 0;
	GTree *notes = mirror->state[whole ? STATE_WHOLE : STATE_SHALLOW];
	bool found = has_history(mirror, git_commit_id(commit), seen);
	if (!found || !whole)
		g_hash_table_remove_all(seen);
	if (found)
		git_state_set_time(notes, git_library_commit_id(commit),
				   g_get_real_time());
	return found;
}

char **git_contents_missing(struct git_mirror *mirror)
{
	const struct git_needs *needs = &mirror->needs;
	g_autoptr(GHashTable) seen = text_set_new();
	g_autoptr(GStrvBuilder) missing = g_strv_builder_new();
	g_auto(GStrv) lines = git_state_refs(
		mirror->state,
		needs->listed_refs ? needs->prefixes : WORDS(NULL));
	git_oid id;

	for (const char *const *name = needs->revisions; *name; name++)
		if (find_id(mirror, *name, &id) &&
		    !has_object(mirror, &id, seen))
			g_strv_builder_add(missing, git_oid_tostr_s(&id));
	for (char **line = lines; *line; line++)
		if (git_oid_fromstr(&id, *line) == 0 &&
		    !has_object(mirror, &id, seen))
			g_strv_builder_add(missing, git_oid_tostr_s(&id));
	return g_strv_builder_end(missing);
}

char **git_contents_missing_tags(const struct git_mirror *mirror)
{
	g_autoptr(GStrvBuilder) missing = g_strv_builder_new();
	g_auto(GStrv) lines = git_state_refs(
		mirror->state, WORDS(mirror->needs.tags ? "refs/tags/" : NULL));

	for (char **line = lines; *line; line++)
		if (git_library_has(mirror->repository,
				    git_ref_peeled(*line)) &&
		    !git_library_has(mirror->repository, *line))
			g_strv_builder_add(missing, *line);
	return g_strv_builder_end(missing);
}

git_commit *git_contents_resolve(const struct git_mirror *mirror,
				 const char *revision, GError **error)
{
	git_oid id;
	if (!find_id(mirror, revision, &id)) {
		no_such_revision(revision, error);
		return NULL;
	}

	g_autoptr(git_object) object = NULL;
	git_object *commit = NULL;
	int status = git_object_lookup(&object, mirror->repository, &id,
				       GIT_OBJECT_ANY);
	if (status == 0)
		status = git_object_peel(&commit, object, GIT_OBJECT_COMMIT);
	if (status == GIT_EPEEL || status == GIT_EINVALIDSPEC)
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "\"%.200s\" is not a commit", revision);
	if (status != 0)
		git_library_damaged(error);
	return (git_commit *)commit;
}

char **git_contents_children(const struct git_mirror *mirror, const char *name)
{
	g_autoptr(GHashTable) found = g_hash_table_new(g_str_hash, g_str_equal);

	for (size_t i = 0; i < G_N_ELEMENTS(namespaces); i++) {
		g_autofree char *prefix =
			g_strconcat(namespaces[i], name, "/", NULL);
		g_auto(GStrv) refs =
			git_state_names(mirror->state[STATE_REF], prefix);

		for (char **ref = refs; *ref; ref++) {
			char *rest = *ref + strlen(prefix);
			const char *child = strsep(&rest, "/");

			if (!g_hash_table_contains(found, child))
				g_hash_table_add(found, g_strdup(child));
		}
	}
	return (char **)g_hash_table_get_keys_as_array(found, NULL);
}
