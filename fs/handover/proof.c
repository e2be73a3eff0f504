#include "fs/handover/proof.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

int proof_open(void)
{
	/* Any user can open this one, and no other process can write to it. */
	return open("/proc/thread-self/comm", O_WRONLY | O_CLOEXEC);
}

bool proof_is_valid(int fd)
{
	struct statfs filesystem;

	return (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY &&
	       fstatfs(fd, &filesystem) == 0 &&
	       filesystem.f_type == PROC_SUPER_MAGIC;
}
