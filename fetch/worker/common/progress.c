#include "fetch/worker/common/progress.h"

#include "base/config.h"
#include "base/timing.h"

#include <sys/stat.h>

/* When any job of this process last received bytes. */
static _Atomic int64_t last_arrival;

static int64_t longest_silence(const struct job *job)
{
	return MIN(STALL_TIMEOUT, job->config->deadline);
}

void job_begin(const struct job *job)
{
	struct progress *progress = job->progress;

	progress->deadline = job->deadline;
	progress->started = g_get_monotonic_time();
	progress->reported = progress->started;
	progress->extended_to = 0;
	progress->bytes = 0;
	progress->interrupted = false;
}

void job_begin_background(struct job *job)
{
	struct progress *progress = job->progress;
	bool resumes = progress->interrupted;
	int64_t now = g_get_monotonic_time();

	job->deadline = now + job->config->deadline;
	job_begin(job);
	progress->patient = false;
	progress->background = true;

	/* An interrupted transfer counts as late, and as still under way. */
	if (resumes) {
		progress->deadline = now;
		progress->extended_to = now + longest_silence(job);
	}
}

bool job_is_background(const struct job *job)
{
	return job->progress && job->progress->background;
}

int64_t job_deadline(const struct job *job)
{
	const struct progress *progress = job->progress;
	if (!progress)
		return job->deadline;

	bool extensible = job->deadline >= progress->deadline ||
			  progress->patient || progress->background;
	int64_t extended_to = extensible ? progress->extended_to : 0;
	return MAX(job->deadline, extended_to);
}

bool job_is_overdue(const struct job *job)
{
	int64_t now = g_get_monotonic_time();

	if (now < job_deadline(job))
		return false;
	if (job->progress && now < job->progress->extended_to)
		job->progress->interrupted = true;
	return true;
}

int64_t job_patience(const struct job *job)
{
	return MIN(job_deadline(job) - g_get_monotonic_time(),
		   job->max_silence ?: job->patience ?: job->config->deadline);
}

bool silence_exhausts(int64_t silence, int64_t patience)
{
	return silence > 0 && silence >= patience / 4 * 3;
}

bool job_was_interrupted(const struct job *job)
{
	return job->progress && job->progress->interrupted;
}

static void extend(const struct job *job, int64_t now)
{
	struct progress *progress = job->progress;
	int64_t deadline = job->config->deadline;
	int64_t trickle_end =
		progress->started + TRICKLE_DEADLINES * deadline +
		SECONDS((int64_t)(progress->bytes / TRICKLE_BYTES_PER_SECOND));

	progress->extended_to = MIN(now + longest_silence(job), trickle_end);
	if (now - progress->reported < MIN(PROGRESS_INTERVAL, deadline / 8))
		return;

	progress->reported = now;
	for (const GSList *lock = progress->locks; lock; lock = lock->next)
		futimens(GPOINTER_TO_INT(lock->data), NULL);
	progress->report(progress->data);
}

void job_note_bytes(const struct job *job, size_t size)
{
	if (!job->progress)
		return;

	int64_t now = g_get_monotonic_time();
	last_arrival = now;
	job->progress->bytes += size;
	extend(job, now);
}

void job_note_transfer_end(const struct job *job)
{
	if (job->progress && g_get_monotonic_time() < job->progress->deadline)
		job->progress->extended_to = 0;
}

void job_note_others_progress(const struct job *job)
{
	if (!job->progress || !job->progress->patient)
		return;

	/* The other job ends its own trickle. This one's has yet to start. */
	job->progress->started = g_get_monotonic_time();
	extend(job, job->progress->started);
}

void job_follow_process(const struct job *job, int64_t since)
{
	if (last_arrival > since)
		job_note_others_progress(job);
}

void job_add_lock(struct progress *progress, int fd)
{
	if (progress && fd >= 0)
		progress->locks =
			g_slist_prepend(progress->locks, GINT_TO_POINTER(fd));
}

void job_remove_lock(struct progress *progress, int fd)
{
	if (progress)
		progress->locks =
			g_slist_remove(progress->locks, GINT_TO_POINTER(fd));
}
