#include "fetch/worker/git/mirror.h"

#include "base/config.h"
#include "base/dirtree.h"
#include "base/git_ref.h"
#include "base/log.h"
#include "base/text.h"
#include "base/timing.h"
#include "fetch/worker/common/mirrors.h"
#include "fetch/worker/common/missing.h"
#include "fetch/worker/common/progress.h"
#include "fetch/worker/common/scheduler.h"
#include "fetch/worker/common/single_flight.h"
#include "fetch/worker/git/fetch.h"
#include "index/quota.h"
#include "index/refresh.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#define MIN_ABBREVIATION 7

/* Marks a slow failure. While it is recent, callers do not try again. */
#define FAILURE_FILE "chartfs-failed"

/* In the order that git tries them. */
static const char *const namespaces[] = { "", "refs/", "refs/tags/",
					  "refs/heads/" };

/* When a file of the repository was last modified, or -1 if it is absent. */
static int64_t modified(const struct mirror_dir *dir, const char *name)
{
	g_autofree char *path = g_build_filename(dir->path, name, NULL);
	struct stat status;

	return stat(path, &status) == 0 ? dirtree_modified(&status) : -1;
}

bool git_mirror_is_filled(const struct mirror_dir *dir)
{
	return modified(dir, GIT_FETCH_REFS) >= 0;
}

void git_mirror_expire(const struct mirror_dir *dir)
{
	g_autofree char *path =
		g_build_filename(dir->path, GIT_FETCH_REFS, NULL);

	utimensat(AT_FDCWD, path, (struct timespec[2]){ 0 }, 0);
}

static bool find_id(git_repository *repository, const char *revision,
		    git_oid *id)
{
	if (git_ref_is_commit_id(revision))
		return git_oid_fromstr(id, revision) == 0 &&
		       libgit2_has(repository, id);

	for (size_t i = 0; i < G_N_ELEMENTS(namespaces); i++) {
		g_autofree char *name =
			g_strconcat(namespaces[i], revision, NULL);
		if ((g_str_has_prefix(name, "refs/") ||
		     g_str_equal(name, "HEAD")) &&
		    git_reference_name_to_id(id, repository, name) == 0)
			return true;
	}

	size_t length = strlen(revision);
	g_autoptr(git_odb) objects = NULL;
	git_oid prefix;
	return length >= MIN_ABBREVIATION && length < COMMIT_ID_LENGTH &&
	       git_oid_fromstrn(&prefix, revision, length) == 0 &&
	       git_repository_odb(&objects, repository) == 0 &&
	       git_odb_exists_prefix(id, objects, &prefix, length) == 0;
}

static bool no_such_revision(const char *revision, GError **error)
{
	return fail(error, CHARTFS_ERROR_NOT_FOUND,
		    "there is no branch, tag or commit \"%.200s\"", revision);
}

git_commit *git_mirror_resolve(struct git_mirror *mirror, const char *revision,
			       GError **error)
{
	git_oid id;
	if (!find_id(mirror->repository, revision, &id)) {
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
		libgit2_damaged(error);
	return (git_commit *)commit;
}

char **git_mirror_children(struct git_mirror *mirror, const char *prefix)
{
	g_autoptr(GHashTable) found =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

	for (size_t i = 0; i < G_N_ELEMENTS(namespaces); i++) {
		g_autofree char *glob =
			g_strconcat(namespaces[i], prefix, "/*", NULL);
		g_autoptr(git_reference_iterator) refs = NULL;
		const char *name = NULL;
		if (git_reference_iterator_glob_new(&refs, mirror->repository,
						    glob) != 0)
			continue;

		while (git_reference_next_name(&name, refs) == 0) {
			const char *rest = name + strlen(glob) - 1;
			g_hash_table_add(found,
					 g_strndup(rest, strcspn(rest, "/")));
		}
	}

	unsigned count = 0;
	char **names = (char **)g_hash_table_get_keys_as_array(found, &count);
	g_hash_table_steal_all(found);
	qsort(names, count, sizeof(*names), text_compare_elements);
	return names;
}

/* Sees what other processes have fetched since it was last opened. */
static bool reopen(struct git_mirror *mirror)
{
	g_clear_pointer(&mirror->repository, git_repository_free);
	return git_mirror_is_filled(mirror->dir) &&
	       git_repository_open_bare(&mirror->repository,
					mirror->dir->path) == 0;
}

/* Whether the git mirror has the revisions, however old its refs are. */
static bool has_revisions(struct git_mirror *mirror,
			  const struct git_needs *needs, GError **error)
{
	if (!reopen(mirror))
		return fail(error, CHARTFS_ERROR_CORRUPT,
			    "the mirror cannot be read");

	for (const char *const *name = needs->revisions; *name; name++) {
		git_oid id;
		if (find_id(mirror->repository, *name, &id))
			continue;

		g_auto(GStrv) children =
			needs->prefixes ? git_mirror_children(mirror, *name)
					: NULL;
		if (!children || !*children)
			return no_such_revision(*name, error);
	}
	return true;
}

static bool is_fresh(const struct job *job, const struct git_mirror *mirror,
		     const struct git_needs *needs)
{
	bool can_move = needs->current;

	for (const char *const *name = needs->revisions; *name; name++)
		can_move = can_move || !git_ref_is_commit_id(*name);
	if (!can_move)
		return true;

	int64_t fetched = modified(mirror->dir, GIT_FETCH_REFS);
	return cache_is_fresh(fetched, job->config->index_ttl) &&
	       fetched >= needs->not_before &&
	       fetched >= refresh_time(job->cache, mirror->dir->url, "");
}

/* Tries each route in turn, until one has all the revisions. */
static bool fetch_routes(const struct job *job,
			 const struct git_upstream *upstream,
			 struct git_mirror *mirror,
			 const struct git_needs *needs, GError **error)
{
	const char *path = mirror->dir->path;
	unsigned last = upstream->routes->len - 1;

	for (unsigned i = 0; i < last; i++) {
		const struct git_route *route = upstream->routes->pdata[i];
		g_autoptr(GError) failure = NULL;

		/* A stalled mirror must leave time for the origin. */
		struct job half = *job;
		half.deadline -= (job->deadline - g_get_monotonic_time()) / 2;
		if (git_fetch_into(&half, route, path, needs->revisions,
				   &failure) &&
		    has_revisions(mirror, needs, &failure))
			return true;
		mirrors_pass_over(job, route->location, failure);
	}
	return git_fetch_into(job, upstream->routes->pdata[last], path,
			      needs->revisions, error);
}

static void note_failure(const struct git_mirror *mirror, int64_t started,
			 const GError *failure)
{
	g_autofree char *path =
		g_build_filename(mirror->dir->path, FAILURE_FILE, NULL);

	if (error_is(failure, CHARTFS_ERROR_TIMEOUT) ||
	    (git_mirror_is_filled(mirror->dir) &&
	     error_is(failure, CHARTFS_ERROR_UNAVAILABLE) &&
	     g_get_monotonic_time() - started > GIT_SLOW_FAILURE))
		g_file_set_contents(path, "", 0, NULL);
}

static struct single_flight *lock_mirror(const struct job *job,
					 const struct git_mirror *mirror,
					 GError **error)
{
	return single_flight_begin(job, digest_hex(&mirror->dir->key).text,
				   error);
}

/* Fetches, unless another process has done so since the time seen. */
static bool update(const struct job *job, const struct git_upstream *upstream,
		   struct git_mirror *mirror, const struct git_needs *needs,
		   int64_t seen, GError **error)
{
	g_autoptr(single_flight_t) lock = lock_mirror(job, mirror, error);
	if (!lock)
		return false;
	if (modified(mirror->dir, GIT_FETCH_REFS) > seen &&
	    has_revisions(mirror, needs, NULL))
		return true;

	int64_t started = g_get_monotonic_time();
	g_autoptr(GError) failure = NULL;
	mirror->fetched = true;
	if (fetch_routes(job, upstream, mirror, needs, &failure)) {
		log_info("fetched %s", mirror->dir->url);
		return true;
	}

	note_failure(mirror, started, failure);
	single_flight_fail(lock, failure);
	g_propagate_error(error, g_steal_pointer(&failure));
	return false;
}

static bool serve_stale(struct git_mirror *mirror)
{
	mirror->stale = true;
	return true;
}

static bool meet_needs(const struct job *job,
		       const struct git_upstream *upstream,
		       struct git_mirror *mirror, const struct git_needs *needs,
		       GError **error)
{
	int64_t seen = modified(mirror->dir, GIT_FETCH_REFS);
	int64_t failed = modified(mirror->dir, FAILURE_FILE);
	bool usable = has_revisions(mirror, needs, NULL);

	if (usable && (job->offline || is_fresh(job, mirror, needs)))
		return true;
	if (job->offline)
		return fail(error, CHARTFS_ERROR_UNAVAILABLE,
			    "that revision is not cached, and chartfs is "
			    "offline");

	/* The background is where a slow fetch gets its second try. */
	if (job_is_background(job))
		failed = -1;
	if (usable && failed > seen &&
	    cache_is_fresh(failed, GIT_FAILURE_LIFETIME))
		return serve_stale(mirror);
	if (seen < 0 && needs->can_go_direct &&
	    cache_is_fresh(failed, GIT_TOO_SLOW_LIFETIME))
		return fail(error, CHARTFS_ERROR_TIMEOUT,
			    "mirroring it lately took too long");

	struct job shortened = *job;
	g_autoptr(GError) failure = NULL;
	if (usable)
		shortened.deadline -=
			MIN(GIT_STALE_MARGIN,
			    (job->deadline - g_get_monotonic_time()) / 4);
	if (update(&shortened, upstream, mirror, needs, seen, &failure)) {
		if (mirror->fetched)
			quota_trim(job->cache, job->config->max_size, NULL);
		return has_revisions(mirror, needs, error);
	}

	/* A refusal may mean revoked access, so it gets no stale fallback. */
	if (error_is(failure, CHARTFS_ERROR_DENIED) || job_is_deferred(job) ||
	    !has_revisions(mirror, needs, NULL)) {
		g_propagate_error(error, g_steal_pointer(&failure));
		return false;
	}
	log_warning("%s: using the cached mirror: %s", mirror->dir->url,
		    failure->message);
	return serve_stale(mirror);
}

/*
 * Like meet_needs(), but a revision that was lately missing is not asked for
 * again. git's own commands always ask, since they often follow a push.
 */
static bool meet_needs_unless_missing(const struct job *job,
				      const struct git_upstream *upstream,
				      struct git_mirror *mirror,
				      const struct git_needs *needs,
				      GError **error)
{
	if (needs->can_go_direct || needs->prefixes || job->offline)
		return meet_needs(job, upstream, mirror, needs, error);

	g_autofree char *revisions = g_strjoinv(" ", (char **)needs->revisions);
	struct digest key = cache_key(
		"missing", digest_hex(&mirror->dir->key).text, revisions, NULL);
	GError *failure = NULL;
	if (!missing_check(job, &key, &failure) &&
	    !has_revisions(mirror, needs, NULL)) {
		g_propagate_error(error, failure);
		return false;
	}

	g_clear_error(&failure);
	if (meet_needs(job, upstream, mirror, needs, &failure))
		return true;
	missing_remember(job, &key, mirror->dir->url, failure);
	g_propagate_error(error, failure);
	return false;
}

/* Deletes the repository if it is damaged; returns whether to try again. */
static bool discard_damaged(const struct job *job, struct git_mirror *mirror)
{
	int64_t seen = modified(mirror->dir, GIT_FETCH_REFS);
	g_autoptr(single_flight_t) lock = lock_mirror(job, mirror, NULL);
	g_autoptr(GError) damage = NULL;
	if (!lock)
		return false;
	if (seen < 0 || modified(mirror->dir, GIT_FETCH_REFS) != seen)
		return true;
	if (mirror_dir_verify(mirror->dir, &damage))
		return false;

	log_warning("discarding the damaged mirror of %s: %s", mirror->dir->url,
		    damage->message);
	g_clear_pointer(&mirror->repository, git_repository_free);
	return mirror_dir_clear(job->cache, mirror->dir, NULL);
}

/* Deletes a git mirror that was never filled, unless it is in use. */
static void close_mirror(const struct job *job, struct git_mirror *mirror)
{
	g_autofree char *directory = g_path_get_dirname(mirror->dir->path);

	git_repository_free(mirror->repository);
	if (!git_mirror_is_filled(mirror->dir) &&
	    modified(mirror->dir, FAILURE_FILE) < 0 &&
	    flock(mirror->dir->lease, LOCK_EX | LOCK_NB) == 0 &&
	    !git_mirror_is_filled(mirror->dir))
		cache_discard(job->cache, directory, NULL);
	mirror_dir_close(mirror->dir);
}

bool git_mirror_read(const struct job *job, const struct git_access *access,
		     const struct git_needs *needs, git_mirror_reader *read,
		     void *data, GError **error)
{
	g_autoptr(git_upstream_t) upstream =
		git_upstream_new(job, access, error);
	if (!upstream)
		return false;

	job_set_origin(job, upstream->url);
	libgit2_init();
	struct git_mirror mirror = {
		.dir = mirror_dir_open(job->cache, upstream->url,
				       upstream->scope, true, error),
	};
	if (!mirror.dir)
		return false;

	g_autoptr(GError) failure = NULL;
	bool done = meet_needs_unless_missing(job, upstream, &mirror, needs,
					      &failure) &&
		    read(&mirror, data, &failure);
	if (error_is(failure, CHARTFS_ERROR_CORRUPT) &&
	    discard_damaged(job, &mirror)) {
		g_clear_error(&failure);
		done = meet_needs(job, upstream, &mirror, needs, &failure) &&
		       read(&mirror, data, &failure);
	}

	if (!done)
		g_propagate_prefixed_error(error, g_steal_pointer(&failure),
					   "%s: ", mirror.dir->url);
	close_mirror(job, &mirror);
	return done;
}
