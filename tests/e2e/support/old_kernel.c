/*
 * Preloaded, this makes a new kernel look like Linux 5.10 to chartfs: FUSE
 * lacks the notifications that came with 6.9 and later, and the filesystem
 * lacks O_TMPFILE.
 */
#define _GNU_SOURCE 1
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

#define FIRST_NEW_NOTIFICATION 7

static bool is_new_notification(int fd, const struct iovec *start)
{
	struct fuse_out_header header;
	struct stat st;

	if (start->iov_len < sizeof(header))
		return false;
	memcpy(&header, start->iov_base, sizeof(header));
	return header.unique == 0 && header.error >= FIRST_NEW_NOTIFICATION &&
	       fstat(fd, &st) == 0 && st.st_rdev == makedev(10, 229);
}

static int refuse(int code)
{
	errno = code;
	return -1;
}

/* The C library gives the parameters reserved names. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
ssize_t writev(int fd, const struct iovec *parts, int count)
{
	if (count > 0 && is_new_notification(fd, parts))
		return refuse(EINVAL);
	return syscall(SYS_writev, fd, parts, count);
}

ssize_t write(int fd, const void *bytes, size_t size)
{
	if (is_new_notification(fd, &(struct iovec){ (void *)bytes, size }))
		return refuse(EINVAL);
	return syscall(SYS_write, fd, bytes, size);
}

int open64(const char *path, int flags, ...)
{
	va_list rest;

	if ((flags & O_TMPFILE) == O_TMPFILE)
		return refuse(EOPNOTSUPP);
	va_start(rest, flags);
	mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
	va_end(rest);
	return openat64(AT_FDCWD, path, flags, mode);
}

int open(const char *path, int flags, ...) __attribute__((alias("open64")));
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
