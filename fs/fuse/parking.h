/*
 * Requests that wait without holding a thread. A parked request is answered
 * with EINTR if its caller is interrupted; what it waited for goes on.
 *
 * Every function is safe from any thread. Call none with a lock held that a
 * resume function takes.
 */
#pragma once

#include <fuse_lowlevel.h>
#include <glib.h>
#include <stdbool.h>

struct parking;

/* Embedded, zeroed, in whatever is awaited. Its fields are the parking's. */
struct latch {
	GQueue waits;
	bool open;
};

/* Answers req, or parks it again. May run on the thread that wakes it. */
typedef void parking_resume(fuse_req_t req, void *data);

struct parking *parking_new(void);
void parking_free(struct parking *parking);

/*
 * Calls resume once latch is open, which may be at once, unless the request
 * is answered here first. Then calls destroy, if not NULL, on data either way.
 * The latch must last until then.
 */
void parking_wait(struct parking *parking, struct latch *latch, fuse_req_t req,
		  parking_resume *resume, void *data, GDestroyNotify destroy);

/* The same, but a signal does not end the wait. The wait must be short. */
void parking_wait_uninterruptible(struct parking *parking, struct latch *latch,
				  fuse_req_t req, parking_resume *resume,
				  void *data, GDestroyNotify destroy);

/* Opens latch for good, and resumes its requests. */
void parking_open(struct parking *parking, struct latch *latch);

/*
 * Answers ENOTCONN to every parked request, and to any parked later. When it
 * returns, no resume function is running.
 */
void parking_close(struct parking *parking);

/* The requests in parking_wait(), which wait for a fetch. Takes no lock. */
unsigned parking_count(const struct parking *parking);
