/*
 * Who sent a request. The process and its role are hints that sharpen what
 * chartfs does: from another pid namespace neither is known.
 */
#pragma once

#include <fuse_lowlevel.h>
#include <stdbool.h>

enum role {
	ROLE_UNKNOWN,
	ROLE_GIT,      /* must never see a projection */
	ROLE_RENDERER, /* helm, kustomize or kubectl, and so surely not git */
};

struct caller {
	uid_t uid;
	gid_t gid;
	pid_t process; /* 0 for all that cannot be told apart */
	enum role role;
};

/* May read /proc, so it is not for every request. */
struct caller caller_of(fuse_req_t req);

/* True also for 0. */
bool process_may_be_running(pid_t process);
