/*
 * Lets a job go on past its deadline while bytes arrive. It then ends after a
 * silence, or once it has become a trickle; timing.h has the figures.
 *
 * A copy of a job that has an earlier deadline has something else to try, such
 * as a stale chart or the next mirror. It stops at that deadline even while
 * bytes arrive, unless the job is patient or runs in the background.
 */
#pragma once

#include "fetch/worker/common/job.h"

#include <glib.h>

/* One for each task, shared by the copies of its job. Times are monotonic. */
struct progress {
	/* Called now and then while bytes arrive, on the job's thread. */
	void (*report)(void *data);
	void *data;
	bool patient; /* the caller waits as long as bytes arrive */

	/* The rest is private. Other threads read only the first field. */
	_Atomic int64_t extended_to; /* 0 unless a transfer is under way */
	int64_t deadline;	     /* the task's own */
	int64_t started;
	int64_t reported;
	uint64_t bytes;
	bool background;
	bool interrupted;
	GSList *locks; /* descriptors of the single-flight locks that it holds
			*/
};

/* Call this when the job begins, with its deadline set. */
void job_begin(const struct job *job);

/* Gives the job a new deadline, for work that nobody waits for. */
void job_begin_background(struct job *job);
bool job_is_background(const struct job *job);

/* When the job has to stop unless more bytes arrive. */
int64_t job_deadline(const struct job *job);

/* Whether that time has come. A transfer that gets true must stop. */
bool job_is_overdue(const struct job *job);

/* How long it is worth waiting for an origin that says nothing. */
int64_t job_patience(const struct job *job);

/* Whether an origin has already been silent for about as long as patience. */
bool silence_exhausts(int64_t silence, int64_t patience);

/* Whether a transfer had to stop although its bytes were still arriving. */
bool job_was_interrupted(const struct job *job);

/* size may be 0, for work on bytes that were counted earlier. */
void job_note_bytes(const struct job *job, size_t size);

/* A transfer has ended. If it was late, the next one still gets to start. */
void job_note_transfer_end(const struct job *job);

/*
 * A patient job also goes on while another's transfer that it waits for does.
 * The first function reports such progress. The second looks for any in this
 * process since the given time.
 */
void job_note_others_progress(const struct job *job);
void job_follow_process(const struct job *job, int64_t since);

/*
 * While the job holds a lock, progress updates the lock file's modification
 * time, which waiters in any process can see.
 */
void job_add_lock(struct progress *progress, int fd);
void job_remove_lock(struct progress *progress, int fd);
