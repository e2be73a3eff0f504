#include "fetch/worker/git/mirror.h"

#include "base/config.h"
#include "base/log.h"
#include "base/timing.h"
#include "fetch/worker/common/mirrors.h"
#include "fetch/worker/common/missing.h"
#include "fetch/worker/common/progress.h"
#include "fetch/worker/common/reminder.h"
#include "fetch/worker/common/scheduler.h"
#include "fetch/worker/common/single_flight.h"
#include "fetch/worker/git/fetch.h"
#include "index/quota.h"
#include "index/refresh.h"

#include <sys/file.h>
#include <unistd.h>

/* Marks a slow failure. While it is recent, callers do not try again. */
#define FAILURE_FILE "chartfs-failed"

/* Whether the origin has accepted the caller, and lately listed its refs. */
static bool is_listed(const struct job *job, const struct git_mirror *mirror)
{
	int64_t time = git_contents_confirmed(mirror, false);

	if (!time || !*mirror->needs.prefixes)
		return time != 0;
	if (time >= mirror->needs.started && time <= g_get_real_time())
		return true;
	return cache_is_fresh(time, job->config->index_ttl) &&
	       time >= mirror->needs.not_before &&
	       time >= refresh_time(job->cache, mirror->dir->url, "") &&
	       git_contents_has_names(mirror, NULL);
}

/* Whether it holds all that is needed, however old its refs are. */
static bool is_complete(struct git_mirror *mirror, GError **error)
{
	g_auto(GStrv) missing = git_contents_missing(mirror);
	g_auto(GStrv) tags = git_contents_missing_tags(mirror);

	if (*missing && libgit2_has(mirror->repository, *missing)) {
		error_set(error, CHARTFS_ERROR_NOT_FOUND,
			  "the origin is shallow, and lacks history of %s",
			  *missing);
		error_set_step(error, STEP_ARCHIVE,
			       "give git a --depth that the origin has, or run "
			       "\"git fetch --unshallow\" there");
		return false;
	}
	if (*missing || *tags)
		return fail(error, CHARTFS_ERROR_NOT_FOUND,
			    "there is no branch, tag or commit \"%.40s\"",
			    *missing ?: *tags);
	return git_contents_has_names(mirror, error);
}

static bool load_fresh(const struct job *job, struct git_mirror *mirror)
{
	git_contents_load(mirror);
	return is_listed(job, mirror) && is_complete(mirror, NULL);
}

static bool load_stale(struct git_mirror *mirror)
{
	git_contents_load(mirror);
	git_state_fall_back(mirror->state, mirror->repository);
	return git_contents_confirmed(mirror, true) &&
	       is_complete(mirror, NULL);
}

static bool is_refusal(const GError *error)
{
	return error_is(error, CHARTFS_ERROR_DENIED) ||
	       error_is(error, CHARTFS_ERROR_NOT_FOUND);
}

/* Tries each route in turn, until one has all that is needed. */
static bool fetch_routes(const struct job *job,
			 const struct git_upstream *upstream,
			 struct git_mirror *mirror, GError **error)
{
	unsigned last = upstream->routes->len - 1;
	bool list = !is_listed(job, mirror);

	for (unsigned i = 0; i < last; i++) {
		const struct git_route *route = upstream->routes->pdata[i];
		g_autoptr(GError) failure = NULL;

		/* A stalled mirror must leave time for the origin. */
		struct job half = *job;
		half.deadline -= (job->deadline - g_get_monotonic_time()) / 2;
		if (git_fetch_needs(&half, route, mirror, list, &failure) &&
		    is_complete(mirror, &failure))
			return true;
		mirrors_pass_over(job, route->location, failure);
	}
	return git_fetch_needs(job, upstream->routes->pdata[last], mirror, list,
			       error);
}

static void note_outcome(const struct git_mirror *mirror, int64_t started,
			 const GError *failure)
{
	g_autofree char *path =
		g_build_filename(mirror->dir->path, FAILURE_FILE, NULL);

	if (!failure)
		unlink(path);
	else if (error_is(failure, CHARTFS_ERROR_TIMEOUT) ||
		 (mirror_dir_is_filled(mirror->dir) &&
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

/* Fetches, unless another process has done so meanwhile. */
static bool update(const struct job *job, const struct git_upstream *upstream,
		   struct git_mirror *mirror, GError **error)
{
	g_autoptr(single_flight_t) lock = lock_mirror(job, mirror, error);
	if (!lock || !mirror_dir_prepare(mirror->dir, error))
		return false;
	if (load_fresh(job, mirror))
		return true;
	if (!mirror->repository)
		return libgit2_damaged(error);

	int64_t started = g_get_monotonic_time();
	GError *failure = NULL;
	mirror->fetched = true;
	fetch_routes(job, upstream, mirror, &failure);
	if (is_refusal(failure))
		git_state_set(mirror->state, STATE_ACCEPTED, mirror->scope,
			      NULL);
	if (g_tree_nnodes(mirror->state) > 0)
		git_state_save(mirror->state, job->cache, mirror->dir,
			       failure ? NULL : &failure);
	note_outcome(mirror, started, failure);
	if (!failure) {
		log_info("fetched %s", mirror->dir->url);
		return true;
	}

	/* Those who wait may have other credentials, and want other commits. */
	if (error_is(failure, CHARTFS_ERROR_UNAVAILABLE))
		single_flight_fail(lock, failure);
	g_propagate_error(error, failure);
	return false;
}

static bool serve_stale(struct git_mirror *mirror)
{
	mirror->stale = true;
	return true;
}

/* An origin without version 2 can take over only before git's first request. */
static bool can_hand_over(const struct git_mirror *mirror)
{
	const char *protocol = git_state_get(mirror->state, STATE_PROTOCOL, "");

	return mirror->needs.can_go_direct &&
	       (g_strcmp0(protocol, "0") != 0 || mirror->needs.listed_refs);
}

static bool meet_needs(const struct job *job,
		       const struct git_upstream *upstream,
		       struct git_mirror *mirror, GError **error)
{
	if (load_fresh(job, mirror))
		return true;

	int64_t failed = mirror_dir_modified(mirror->dir, FAILURE_FILE);
	bool usable = load_stale(mirror);
	if (usable && job->offline)
		return true;
	if (job->offline)
		return fail(error, CHARTFS_ERROR_UNAVAILABLE,
			    "that revision is not cached, and chartfs is "
			    "offline");

	/* A background job has the time to try a slow fetch again. */
	if (job_is_background(job))
		failed = -1;
	if (usable && cache_is_fresh(failed, GIT_FAILURE_LIFETIME))
		return serve_stale(mirror);
	if (!usable && can_hand_over(mirror) &&
	    cache_is_fresh(failed, GIT_TOO_SLOW_LIFETIME))
		return fail(error, CHARTFS_ERROR_TIMEOUT,
			    "mirroring it lately took too long");

	struct job shortened = *job;
	g_autoptr(GError) failure = NULL;
	if (usable)
		shortened.deadline -=
			MIN(GIT_STALE_MARGIN,
			    (job->deadline - g_get_monotonic_time()) / 4);
	if (update(&shortened, upstream, mirror, &failure)) {
		if (mirror->fetched)
			quota_trim(job->cache, job->config->max_size, NULL);
		/* If a listing lacks a ref, git decides what to do. */
		return (!*mirror->needs.revisions &&
			!mirror->needs.listed_refs) ||
		       is_complete(mirror, error);
	}

	/* A refusal may mean revoked access, so it gets no stale fallback. */
	if (is_refusal(failure) || job_is_deferred(job) ||
	    !load_stale(mirror)) {
		g_propagate_error(error, g_steal_pointer(&failure));
		return false;
	}
	g_autofree char *action = g_strconcat(
		mirror->dir->url, ": using the cached mirror", NULL);
	reminder_log_failure(job, upstream->url, action, failure);
	return serve_stale(mirror);
}

/*
 * Like meet_needs(), but a revision that was lately missing is not asked for
 * again. git's own commands always ask, since they often follow a push.
 */
static bool meet_needs_unless_missing(const struct job *job,
				      const struct git_upstream *upstream,
				      struct git_mirror *mirror, GError **error)
{
	const struct git_needs *needs = &mirror->needs;
	if (needs->can_go_direct || needs->partial_names || job->offline)
		return meet_needs(job, upstream, mirror, error);

	g_autofree char *revisions = g_strjoinv(" ", (char **)needs->revisions);
	struct digest key = cache_key("missing", upstream->url, upstream->scope,
				      revisions, NULL);
	GError *failure = NULL;
	if (!missing_check(job, &key, &failure) && !load_stale(mirror)) {
		g_propagate_error(error, failure);
		return false;
	}

	g_clear_error(&failure);
	if (meet_needs(job, upstream, mirror, &failure))
		return true;
	missing_remember(job, &key, mirror->dir->url, failure);
	g_propagate_error(error, failure);
	return false;
}

/* Deletes the repository if it is damaged; returns whether to try again. */
static bool discard_damaged(const struct job *job, struct git_mirror *mirror)
{
	int64_t seen = mirror_dir_modified(mirror->dir, MIRROR_STATE);
	g_autoptr(single_flight_t) lock = lock_mirror(job, mirror, NULL);
	g_autoptr(GError) damage = NULL;
	if (!lock)
		return false;
	if (mirror_dir_modified(mirror->dir, MIRROR_STATE) != seen)
		return true;
	if (mirror_dir_verify(mirror->dir, &damage))
		return false;

	log_warning("discarding the damaged mirror of %s: %s", mirror->dir->url,
		    damage->message);
	git_contents_clear(mirror);
	return cache_discard(job->cache, mirror->dir->path, NULL);
}

/* Deletes a git mirror that was never filled, unless it is in use. */
static void close_mirror(const struct job *job, struct git_mirror *mirror)
{
	g_autofree char *directory = g_path_get_dirname(mirror->dir->path);

	git_contents_clear(mirror);
	if (!mirror_dir_is_filled(mirror->dir) &&
	    mirror_dir_modified(mirror->dir, FAILURE_FILE) < 0 &&
	    flock(mirror->dir->lease, LOCK_EX | LOCK_NB) == 0 &&
	    !mirror_dir_is_filled(mirror->dir))
		cache_discard(job->cache, directory, NULL);
	mirror_dir_close(mirror->dir);
}

/* Earlier versions made a git mirror for each credential. Those stay in use. */
static struct mirror_dir *open_directory(const struct job *job,
					 const struct git_upstream *upstream,
					 GError **error)
{
	g_autoptr(mirror_dir_t) own = mirror_dir_open(
		job->cache, upstream->url, upstream->scope, false, NULL);

	if (own && mirror_dir_is_filled(own))
		return g_steal_pointer(&own);
	return mirror_dir_open(job->cache, upstream->url,
			       upstream->shared_scope, true, error);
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
	g_auto(GStrv) prefixes = git_contents_prefixes(needs);
	struct git_mirror mirror = {
		.dir = open_directory(job, upstream, error),
		.scope = upstream->scope,
		.needs = *needs,
	};
	mirror.needs.started = needs->started ?: g_get_real_time();
	mirror.needs.prefixes = (const char *const *)prefixes;
	if (!mirror.dir)
		return false;

	g_autoptr(GError) failure = NULL;
	bool done =
		meet_needs_unless_missing(job, upstream, &mirror, &failure) &&
		read(&mirror, data, &failure);
	if (error_is(failure, CHARTFS_ERROR_CORRUPT) &&
	    discard_damaged(job, &mirror)) {
		g_clear_error(&failure);
		done = meet_needs(job, upstream, &mirror, &failure) &&
		       read(&mirror, data, &failure);
	}

	error_set_step(&failure, STEP_INDEX, NULL);
	if (!done)
		g_propagate_prefixed_error(error, g_steal_pointer(&failure),
					   "%s: ", mirror.dir->url);
	close_mirror(job, &mirror);
	return done;
}
