/*
 * Replaces the clock and libfuse's requests, for tests of fs/ that mount
 * nothing. These definitions take precedence over the libraries' own.
 */
#pragma once

#include <fuse_lowlevel.h>
#include <glib.h>
#include <stdatomic.h>
#include <time.h>

static _Atomic int64_t clock_offset;

gint64 g_get_monotonic_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * G_USEC_PER_SEC + now.tv_nsec / 1000 + clock_offset;
}

struct fuse_req {
	fuse_interrupt_func_t interrupt;
	void *interrupt_data;
	atomic_int error;
	atomic_bool resumed;
};

void fuse_req_interrupt_func(fuse_req_t req, fuse_interrupt_func_t func,
			     void *data)
{
	req->interrupt = func;
	req->interrupt_data = data;
}

int fuse_reply_err(fuse_req_t req, int err)
{
	req->error = err;
	return 0;
}

/* A parking_resume. */
static inline void mark_resumed(fuse_req_t req, void *data G_GNUC_UNUSED)
{
	req->resumed = true;
}
