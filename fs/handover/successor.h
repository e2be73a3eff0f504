/* The new process's side of a hand-over. Every wait is bounded. */
#pragma once

#include "fs/handover/live_mount.h"

#include <sys/types.h>

/* What the old supervisor has said about its mount. */
struct successor {
	int socket;
	dev_t device;
	uid_t owner;
	char **settings;  /* a list of "NAME=VALUE" */
	int backing;	  /* -1 for the catalog */
	bool same_mounts; /* the supervisor is in this process's namespace */
	bool same_network;
	bool same_users;
	bool would_end_us; /* it is the first process of our pid namespace */
};

/*
 * Connects to the supervisor of the mount on path. Fails with
 * CHARTFS_ERROR_NOT_FOUND only if there is no mount, or a dead one.
 */
struct successor *successor_connect(const char *path, GError **error);

/* The old supervisor goes on serving, unless it has let go. */
void successor_free(struct successor *self);

/* Fails if this process could not serve the mount in the supervisor's place. */
bool successor_check(const struct successor *self, GError **error);

/*
 * Has the supervisor stop serving, and takes its mount. Callers wait from now
 * until a filesystem process starts, which must inherit self->socket.
 */
bool successor_receive(struct successor *self, struct live_mount *mount,
		       GError **error);

/* Says that this process serves. Fails if the supervisor has given up on it. */
bool successor_confirm(struct successor *self, GError **error);

/* Tells the supervisor why it keeps the mount. */
void successor_withdraw(struct successor *self, const GError *reason);

/* Says that this process wants nothing after all, which is no failure. */
void successor_leave(struct successor *self);

/*
 * Instead of taking the mount, has the supervisor start this program as its
 * successor. Returns once that serves, or has failed.
 */
bool successor_delegate(struct successor *self, GError **error);

typedef struct successor successor_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(successor_t, successor_free)
