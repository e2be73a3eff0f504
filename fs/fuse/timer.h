/* The timer thread: it expires what is idle, and resumes deferred requests. */
#pragma once

#include "fs/fuse/parking.h"

struct timer;

/* Calls task about once a second, with no lock held. */
struct timer *timer_start(struct parking *parking, void (*task)(void *data),
			  void *data);

/* Ends the thread. Requests may still be deferred until timer_free(). */
void timer_stop(struct timer *timer);
void timer_free(struct timer *timer);

/* As parking_wait(), for a few milliseconds. */
void timer_defer(struct timer *timer, fuse_req_t req, parking_resume *resume,
		 void *data, GDestroyNotify destroy);
