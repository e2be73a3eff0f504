#include "fs/workdir/create_as.h"

#include <errno.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

struct thread {
	bool is_known;
	bool has_own_umask; /* a seccomp filter may forbid that */
	mode_t umask;
	uid_t uid;
	gid_t gid;
	struct __user_cap_header_struct header;
	struct __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3];
};

/* Held by a thread that has changed the whole process's umask. */
static GMutex umask_lock;

static struct thread *this_thread(void)
{
	static _Thread_local struct thread thread;

	if (!thread.is_known) {
		thread.is_known = true;
		thread.has_own_umask = unshare(CLONE_FS) == 0;
		thread.umask = (mode_t)-1;
		thread.uid = geteuid();
		thread.gid = getegid();
		thread.header.version = _LINUX_CAPABILITY_VERSION_3;
		syscall(SYS_capget, &thread.header, thread.capabilities);
	}
	return &thread;
}

struct identity identity_assume(uid_t uid, gid_t gid, mode_t mask)
{
	struct thread *thread = this_thread();
	struct identity identity = {
		.switched =
			thread->uid == 0 && (uid != 0 || gid != thread->gid),
		.shares_umask = !thread->has_own_umask,
	};

	if (identity.shares_umask)
		g_mutex_lock(&umask_lock);
	if (identity.shares_umask || thread->umask != mask)
		identity.umask = umask(mask);
	thread->umask = mask;

	if (identity.switched) {
		setfsgid(gid);
		setfsuid(uid);
		/* That has lowered the capabilities that concern files. */
		syscall(SYS_capset, &thread->header, thread->capabilities);
	}
	return identity;
}

void identity_drop(struct identity *identity)
{
	const struct thread *thread = this_thread();
	int saved = errno;

	if (identity->switched) {
		setfsuid(thread->uid);
		setfsgid(thread->gid);
	}
	if (identity->shares_umask) {
		umask(identity->umask);
		g_mutex_unlock(&umask_lock);
	}
	errno = saved;
}
