/*
 * The old supervisor's side of a hand-over. It deals with one successor at a
 * time, and others wait their turn. Failures are logged, and the mount stays.
 */
#pragma once

#include "fs/handover/live_mount.h"

#include <sys/types.h>

struct predecessor;

/*
 * Borrows its arguments. settings, a list of "NAME=VALUE", tells a successor
 * how the mount on path was started.
 */
struct predecessor *predecessor_new(const struct live_mount *mount,
				    const char *path, char **settings);

/* Only closes and frees, so a forked child may call it. */
void predecessor_free(struct predecessor *self);

/* Call predecessor_advance() when this is readable, and once a second. */
int predecessor_fd(const struct predecessor *self);

/*
 * Never waits for a successor. Returns true if one is ready for the mount:
 * stop the filesystem process, and then call one of the next two.
 */
bool predecessor_advance(struct predecessor *self);

/*
 * Returns true once the successor serves. On failure it returns only when none
 * of the successor's processes is left that could use the mount.
 */
bool predecessor_give(struct predecessor *self);
void predecessor_refuse(struct predecessor *self, const GError *reason);

/* Whether a successor has connected or been started, and may yet succeed. */
bool predecessor_is_busy(const struct predecessor *self);

/* Takes the wait status of any child, since a successor may be one. */
void predecessor_note_exit(struct predecessor *self, pid_t child, int status);

/* The successor that this process started and gave the mount to, or 0. */
pid_t predecessor_started_child(const struct predecessor *self);
