/*
 * Creating files as somebody else. The backing then applies its own rules on
 * groups and default ACLs, and no file ever has the wrong owner.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

/* What identity_drop() has to undo. */
struct identity {
	bool switched;
	bool shares_umask;
	mode_t umask;
};

/*
 * Gives the calling thread's new files this owner, where the process has the
 * privilege, and this umask. Access stays as it was: the kernel has already
 * checked the caller's, with groups that we cannot see.
 */
struct identity identity_assume(uid_t uid, gid_t gid, mode_t mask);

/* Preserves errno. */
void identity_drop(struct identity *identity);

typedef struct identity identity_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(identity_t, identity_drop)
