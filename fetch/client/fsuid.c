#include "fetch/client/fsuid.h"

#include <errno.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The C library's setgroups() would change the groups of every thread. */
#ifdef SYS_setgroups32
#define SET_THREAD_GROUPS SYS_setgroups32
#else
#define SET_THREAD_GROUPS SYS_setgroups
#endif

/* Read once, when a thread first creates a file. */
static _Thread_local struct {
	bool is_known;
	bool has_own_umask; /* a seccomp filter may forbid that */
	uid_t uid;
	gid_t gid;
	struct __user_cap_header_struct header;
	struct __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3];
} thread;

/* Locked by a thread that has changed the whole process's umask. */
static GMutex umask_lock;

/* Any change of ids cancels the signal for the parent's death. */
static void renew_death_signal(const struct fsuid *saved)
{
	if (saved->death_signal)
		prctl(PR_SET_PDEATHSIG, saved->death_signal);
}

static void switch_ids(struct fsuid *saved, uid_t uid, gid_t gid)
{
	prctl(PR_GET_PDEATHSIG, &saved->death_signal);
	saved->switched = true;
	saved->gid = setfsgid(gid);
	saved->uid = setfsuid(uid);
	renew_death_signal(saved);
}

struct fsuid fsuid_read_as(uid_t uid, gid_t gid)
{
	struct fsuid saved = { 0 };
	if (uid == 0 || geteuid() != 0)
		return saved;

	int count = MAX(getgroups(0, NULL), 0);
	saved.groups = g_new(gid_t, count + 1);
	saved.group_count = MAX(getgroups(count, saved.groups), 0);
	saved.failed = saved.group_count > 0 &&
		       syscall(SET_THREAD_GROUPS, 0, NULL) < 0;
	switch_ids(&saved, uid, gid);

	/* These calls report no errors, so read the ids back. */
	saved.failed |=
		(gid_t)setfsgid(-1) != gid || (uid_t)setfsuid(-1) != uid;
	return saved;
}

struct fsuid fsuid_create_as(uid_t uid, gid_t gid, mode_t mask)
{
	if (!thread.is_known) {
		thread.is_known = true;
		thread.has_own_umask = unshare(CLONE_FS) == 0;
		thread.uid = geteuid();
		thread.gid = getegid();
		thread.header.version = _LINUX_CAPABILITY_VERSION_3;
		syscall(SYS_capget, &thread.header, thread.capabilities);
	}

	struct fsuid saved = { .umask_locked = !thread.has_own_umask };
	if (saved.umask_locked)
		g_mutex_lock(&umask_lock);
	saved.umask = umask(mask);

	if (thread.uid == 0 && (uid != 0 || gid != thread.gid)) {
		switch_ids(&saved, uid, gid);
		/* The switch dropped the file capabilities. Take them back. */
		syscall(SYS_capset, &thread.header, thread.capabilities);
	}
	return saved;
}

void fsuid_restore(struct fsuid *saved)
{
	int code = errno;

	if (saved->switched) {
		setfsuid(saved->uid);
		setfsgid(saved->gid);
		renew_death_signal(saved);
	}
	if (saved->group_count > 0)
		syscall(SET_THREAD_GROUPS, saved->group_count, saved->groups);
	g_free(saved->groups);
	if (saved->umask_locked) {
		umask(saved->umask);
		g_mutex_unlock(&umask_lock);
	}
	errno = code;
}
