/*
 * Keeps a change from being made twice. A request that is replayed after a
 * crash (see journal.h) may have changed the backing already.
 *
 * The kernel locks a directory or a file until the request that changes it has
 * been answered, and has checked the names first. So the backing shows how far
 * the first run got. Changes that are not named here do no harm if repeated.
 *
 * For a request that is not a replay, these find that nothing has been done.
 */
#pragma once

#include "fs/workdir/workdir.h"

/* Whether the first run explains why this one has just failed with code. */
bool replay_explains(int code);

/* Whether the first run has added or removed that attribute. Call it first. */
bool replay_has_changed_xattr(const char *path, const char *name);

/* Deletes the empty file that the first run of a CREATE has made. */
void replay_undo_create(struct workdir *workdir, struct node *parent,
			int directory, const char *name);

/* Whether the first run has deleted name. If so, the table loses it too. */
bool replay_has_removed(struct workdir *workdir, struct node *parent,
			const char *name);

/* Whether the first run has renamed it. Call this before every rename. */
bool replay_has_renamed(struct workdir *workdir, struct node *parent,
			const char *name);

/* How many of size bytes the first run has appended. Call this before each. */
size_t replay_appended(int fd, size_t size);
