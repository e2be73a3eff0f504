/* What the server needs from a filesystem: a work directory, or the catalog. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct engine;
struct fuse_lowlevel_ops;
struct fuse_session;

struct filesystem_options {
	struct engine *engine;
	const char *mount_path; /* absolute, with no symbolic link */
	int backing_fd;		/* opened before mounting; -1 for the catalog */
	const char *cache;
	const char *connection_id; /* unique, and usable as a file name */
	bool exclusive;		   /* nothing else touches the backing */
	bool is_isolated;	   /* our other files are not the callers' */
	unsigned restart_count; /* of the filesystem process, after crashes */
};

/* A filesystem's requests have the result of create() as their user data. */
struct filesystem_type {
	const char *name; /* as "chartfs status" shows it */
	const struct fuse_lowlevel_ops *operations;
	void *(*create)(const struct filesystem_options *options,
			GError **error);
	/* After FUSE_INIT. Restores the tables of earlier processes. */
	void (*start)(void *filesystem, struct fuse_session *session);
	/*
	 * After the last request, while the session exists: answers parked
	 * requests and ends the filesystem's threads.
	 */
	void (*stop)(void *filesystem);
	/* After engine_free(), so that no callback can follow. */
	void (*destroy)(void *filesystem);
	/* Requests that wait for a fetch. Takes no lock. */
	unsigned (*parked)(void *filesystem);
};
