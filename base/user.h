/* Gives up root for good. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

/*
 * Makes the process another user's, with no supplementary groups. Does nothing
 * if uid is 0, or the process is not root's. Otherwise the kernel clears
 * PR_SET_PDEATHSIG, and closes the process's /proc folder to that user.
 */
bool user_become(uid_t uid, gid_t gid, GError **error);
