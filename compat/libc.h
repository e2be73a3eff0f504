/*
 * Supplies the extensions of glibc that musl lacks. config.h includes this, so
 * no other file needs to. Some releases of musl have some of the functions, so
 * macros replace them after the headers that may declare them.
 */
#pragma once

#include <features.h>

#ifndef __GLIBC__

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#ifndef STATX_BASIC_STATS
#include <linux/stat.h>
#endif

#ifndef RENAME_NOREPLACE
#define RENAME_NOREPLACE (1 << 0)
#define RENAME_EXCHANGE (1 << 1)
#endif

#ifndef RWF_APPEND
#define RWF_APPEND 0x10
#endif

/* <linux/mount.h> has these, but clashes with <sys/mount.h>. */
#define OPEN_TREE_CLONE 1
#define MOVE_MOUNT_F_EMPTY_PATH 0x00000004

#define ALLPERMS 07777
#define W_EXITCODE(status, signal) ((status) << 8 | (signal))

#define move_mount(...) ((int)syscall(SYS_move_mount, __VA_ARGS__))
#define open_tree(...) ((int)syscall(SYS_open_tree, __VA_ARGS__))
#define pwritev2(fd, parts, count, offset, flags)                       \
	syscall(SYS_pwritev2, fd, parts, (long)(count), (long)(offset), \
		(long)((off_t)(offset) >> 32), flags)
#define renameat2(...) ((int)syscall(SYS_renameat2, __VA_ARGS__))
#define statx(...) ((int)syscall(SYS_statx, __VA_ARGS__))

#define TEMP_FAILURE_RETRY(call)                         \
	({                                               \
		long result_;                            \
		do                                       \
			result_ = (long)(call);          \
		while (result_ == -1 && errno == EINTR); \
		result_;                                 \
	})

/* musl's allocator has no arenas, and returns memory by itself. */
#define mallopt(parameter, value) ((void)0)
#define malloc_trim(padding) ((void)0)

static inline int compat_descriptor_limit(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	return (int)limit.rlim_cur;
}

/* Linux has close_range() from 5.9. */
static inline void compat_closefrom(int first)
{
	if (syscall(SYS_close_range, first, ~0U, 0) == 0)
		return;
	for (int fd = compat_descriptor_limit(); fd-- > first;)
		close(fd);
}

#define closefrom compat_closefrom

/*
 * Adds an action for each descriptor that is open now. Those that another
 * thread opens meanwhile are close-on-exec, as all of chartfs's own are.
 */
static inline int compat_addclosefrom(posix_spawn_file_actions_t *actions,
				      int first)
{
	DIR *listing = opendir("/proc/self/fd");
	if (!listing)
		return errno;

	int result = 0;
	for (const struct dirent *entry;
	     !result && (entry = readdir(listing));) {
		int fd = atoi(entry->d_name);

		if (fd >= first)
			result = posix_spawn_file_actions_addclose(actions, fd);
	}
	closedir(listing);
	return result;
}

#define posix_spawn_file_actions_addclosefrom_np compat_addclosefrom

#endif
