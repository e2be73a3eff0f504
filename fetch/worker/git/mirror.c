#include "fetch/worker/git/mirror.h"

#include "base/config.h"
#include "base/log.h"
#include "base/path.h"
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
static bool is_listed(const struct git_mirror *mirror)
{
	const struct job *job = &mirror->job;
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

	if (*missing && git_library_has(mirror->repository, *missing)) {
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

static bool load_fresh(struct git_mirror *mirror)
{
	git_contents_load(mirror);
	return is_listed(mirror) && is_complete(mirror, NULL);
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
static bool fetch_routes(struct git_mirror *mirror, GError **error)
{
	const GPtrArray *routes = mirror->upstream->routes;
	bool list = !is_listed(mirror);

	for (unsigned i = 0;; i++) {
		mirror->route = routes->pdata[i];
		if (i == routes->len - 1)
			return git_fetch_needs(mirror, list, error);

		/* A stalled mirror must leave time for the origin. */
		int64_t now = g_get_monotonic_time();
		struct git_mirror half = *mirror;
		half.job.deadline -= (half.job.deadline - now) / 2;
		if (git_fetch_needs(&half, list, error) &&
		    is_complete(mirror, error))
			return true;
		mirrors_pass_over(&mirror->job, mirror->route->location,
				  *error);
		g_clear_error(error);
	}
}

static void note_outcome(const struct git_mirror *mirror, int64_t started,
			 const GError *failure)
{
	g_autofree char *path = path_child(mirror->dir->path, FAILURE_FILE);

	if (!failure)
		unlink(path);
	else if (error_is(failure, CHARTFS_ERROR_TIMEOUT) ||
		 (mirror_dir_is_filled(mirror->dir) &&
		  error_is(failure, CHARTFS_ERROR_UNAVAILABLE) &&
		  g_get_monotonic_time() - started > GIT_SLOW_FAILURE))
		g_file_set_contents(path, "", 0, NULL);
}

/* Fetches, unless another process has done so meanwhile. */
static bool update(struct git_mirror *mirror, GError **error)
{
	g_autoptr(single_flight_t) lock = single_flight_begin(
		&mirror->job, digest_hex(&mirror->dir->key).text, error);
	if (!lock || !mirror_dir_prepare(mirror->dir->path, error))
		return false;
	if (load_fresh(mirror))
		return true;
	if (!mirror->repository)
		return git_library_damaged(error);

	int64_t started = g_get_monotonic_time();
	mirror->fetched = true;
	if (!fetch_routes(mirror, error) && is_refusal(*error))
		g_tree_remove(mirror->state[STATE_ACCEPTED],
			      mirror->upstream->scope);
	git_state_save(mirror->state, mirror->job.cache, mirror->dir,
		       *error ? NULL : error);
	note_outcome(mirror, started, *error);

	/* Those who wait may have other credentials, and want other commits. */
	if (error_is(*error, CHARTFS_ERROR_UNAVAILABLE))
		single_flight_fail(lock, *error);
	if (!*error)
		log_info("fetched %s", mirror->dir->url);
	return !*error;
}

/* An origin without version 2 can take over only before git's first request. */
static bool can_hand_over(const struct git_mirror *mirror)
{
	return mirror->needs.can_go_direct &&
	       (mirror->needs.listed_refs ||
		!g_tree_lookup(mirror->state[STATE_PROTOCOL], "0"));
}

static bool meet_needs(struct git_mirror *mirror, GError **error)
{
	if (load_fresh(mirror))
		return true;

	struct job *job = &mirror->job;
	bool usable = load_stale(mirror);
	if (job->offline)
		return usable ||
		       fail(error, CHARTFS_ERROR_UNAVAILABLE,
			    "that revision is not cached, and chartfs is "
			    "offline");

	/* A background job has the time to try a slow fetch again. */
	int64_t failed = mirror_dir_modified(mirror->dir, FAILURE_FILE);
	if (job_is_background(job))
		failed = -1;
	mirror->stale = usable && cache_is_fresh(failed, GIT_FAILURE_LIFETIME);
	if (mirror->stale)
		return true;
	if (!usable && can_hand_over(mirror) &&
	    cache_is_fresh(failed, GIT_TOO_SLOW_LIFETIME))
		return fail(error, CHARTFS_ERROR_TIMEOUT,
			    "mirroring it lately took too long");

	int64_t deadline = job->deadline;
	if (usable)
		job->deadline -= MIN(GIT_STALE_MARGIN,
				     (deadline - g_get_monotonic_time()) / 4);
	bool updated = update(mirror, error);
	job->deadline = deadline;
	if (updated && mirror->fetched)
		quota_trim(job->cache, job->config->max_size, NULL);
	/* If a listing lacks a ref, git decides what to do. */
	if (updated)
		return !(*mirror->needs.revisions ||
			 mirror->needs.listed_refs) ||
		       is_complete(mirror, error);

	/* A refusal may mean revoked access, so it gets no stale fallback. */
	if (is_refusal(*error) || job_is_deferred(job) || !load_stale(mirror))
		return false;

	g_autofree char *action = g_strconcat(
		mirror->dir->url, ": using the cached mirror", NULL);
	reminder_log_failure(job, mirror->upstream->url, action, *error);
	g_clear_error(error);
	mirror->stale = true;
	return true;
}

/*
 * Like meet_needs(), but a revision that was lately missing is not asked for
 * again. git's own commands always ask, since they often follow a push.
 */
static bool meet_needs_unless_missing(struct git_mirror *mirror, GError **error)
{
	const struct git_needs *needs = &mirror->needs;
	if (needs->can_go_direct || needs->partial_names || mirror->job.offline)
		return meet_needs(mirror, error);

	struct digest key =
		cache_key("missing", mirror->upstream->url,
			  mirror->upstream->scope, *needs->revisions, NULL);
	if (!missing_check(&mirror->job, &key, error) && !load_stale(mirror))
		return false;

	g_clear_error(error);
	if (!meet_needs(mirror, error))
		missing_remember(&mirror->job, &key, mirror->dir->url, *error);
	return !*error;
}

/* Deletes the repository if it is damaged; returns whether to try again. */
static bool discard_damaged(struct git_mirror *mirror)
{
	int64_t seen = mirror_dir_modified(mirror->dir, MIRROR_STATE);
	g_autoptr(single_flight_t) lock = single_flight_begin(
		&mirror->job, digest_hex(&mirror->dir->key).text, NULL);
	g_autoptr(GError) damage = NULL;
	if (!lock || mirror_dir_modified(mirror->dir, MIRROR_STATE) != seen)
		return lock != NULL;
	if (mirror_dir_verify(mirror->dir, &damage))
		return false;

	log_warning("discarding the damaged mirror of %s: %s", mirror->dir->url,
		    damage->message);
	git_contents_clear(mirror);
	return cache_discard(mirror->job.cache, mirror->dir->path, NULL);
}

/* Deletes a git mirror that was never filled, unless it is in use. */
static void discard_empty(const struct cache *cache,
			  const struct mirror_dir *dir)
{
	g_autofree char *directory = g_path_get_dirname(dir->path);

	if (!mirror_dir_is_filled(dir) &&
	    mirror_dir_modified(dir, FAILURE_FILE) < 0 &&
	    flock(dir->lease, LOCK_EX | LOCK_NB) == 0 &&
	    !mirror_dir_is_filled(dir))
		cache_discard(cache, directory, NULL);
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

	/* Earlier versions made one for each credential. Those stay in use. */
	struct digest key = mirror_dir_key(upstream->url, upstream->scope);
	g_autoptr(mirror_dir_t) own = mirror_dir_peek(job->cache, &key);
	const char *scope = own && mirror_dir_is_filled(own)
				    ? upstream->scope
				    : upstream->shared_scope;
	g_autoptr(mirror_dir_t) dir =
		mirror_dir_open(job->cache, upstream->url, scope, error);
	if (!dir)
		return false;

	g_auto(GStrv) prefixes = git_contents_prefixes(needs);
	struct git_mirror mirror = { *job, upstream, .dir = dir, *needs };
	mirror.needs.started = needs->started ?: g_get_real_time();
	mirror.needs.prefixes = (const char *const *)prefixes;

	GError *failure = NULL; /* the functions above look at their errors */
	bool done = meet_needs_unless_missing(&mirror, &failure) &&
		    read(&mirror, data, &failure);
	if (error_is(failure, CHARTFS_ERROR_CORRUPT) &&
	    discard_damaged(&mirror)) {
		g_clear_error(&failure);
		done = meet_needs(&mirror, &failure) &&
		       read(&mirror, data, &failure);
	}

	error_set_step(&failure, STEP_INDEX, NULL);
	if (!done)
		g_propagate_prefixed_error(error, failure, "%s: ", dir->url);
	git_contents_clear(&mirror);
	discard_empty(job->cache, dir);
	return done;
}
