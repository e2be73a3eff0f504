/* The thread that does what no request asks for: expiry, and polling. */
#pragma once

#include "fs/fuse/parking.h"

struct keeper;

/* Calls chore about once a second, with no lock held. */
struct keeper *keeper_start(struct parking *parking, void (*chore)(void *data),
			    void *data);

/* Ends the thread. Requests may still be deferred until keeper_free(). */
void keeper_stop(struct keeper *keeper);
void keeper_free(struct keeper *keeper);

/* As parking_wait(), for a few milliseconds. */
void keeper_defer(struct keeper *keeper, fuse_req_t req, parking_resume *resume,
		  void *data, GDestroyNotify destroy);
