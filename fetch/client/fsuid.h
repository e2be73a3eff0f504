/*
 * Lets one thread of a root process read or create files as another user.
 * Without root the ids stay as they are: such a process has only one user.
 *
 *	g_auto(fsuid_t) as_caller = fsuid_read_as(uid, gid);
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

struct fsuid {
	bool failed; /* fsuid_read_as() could not switch: read nothing */

	/* What fsuid_restore() puts back. */
	bool switched;
	uid_t uid;
	gid_t gid;
	int death_signal;
	gid_t *groups;
	int group_count;
	bool umask_locked;
	mode_t umask;
};

/*
 * Limits the thread to the files that this user and group may access, with no
 * supplementary groups. Does nothing if uid is 0.
 */
struct fsuid fsuid_read_as(uid_t uid, gid_t gid);

/*
 * Gives the thread's new files this owner and umask, so that no file ever has
 * the wrong owner and the filesystem applies its own rules on groups and ACLs.
 * The thread keeps its access, because the kernel has already checked the
 * caller's, with supplementary groups that we cannot see.
 */
struct fsuid fsuid_create_as(uid_t uid, gid_t gid, mode_t mask);

/* Undoes either. Preserves errno. */
void fsuid_restore(struct fsuid *saved);

typedef struct fsuid fsuid_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(fsuid_t, fsuid_restore)
