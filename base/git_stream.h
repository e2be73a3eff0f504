/* A byte stream to a git server. Every operation on it ends by a deadline. */
#pragma once

#include "base/url.h"

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

struct git_stream {
	/* Returns how much was read, 0 at the end, or -1. */
	ssize_t (*read)(struct git_stream *stream, void *buffer, size_t size,
			GError **error);
	bool (*write)(struct git_stream *stream, const void *data, size_t size,
		      GError **error);
	void (*close)(struct git_stream *stream);
	int64_t deadline; /* may be changed between operations */
};

/* Makes a stream from a socket or a file, and takes over fd. */
struct git_stream *git_stream_new(int fd, int64_t deadline);

/*
 * Connects to a git:// server and asks for a service, such as
 * "git-upload-pack", in protocol version 0 or 2. Returns a non-blocking socket,
 * or -1. Deadlines are by g_get_monotonic_time().
 */
int git_stream_dial(const struct url *url, const char *service,
		    const char *path, int version, int64_t deadline,
		    GError **error);

/* What is left until deadline, as poll() takes it. */
int git_stream_milliseconds(int64_t deadline);

/* Sets CHARTFS_ERROR_TIMEOUT and returns false. */
bool git_stream_timeout(GError **error);
