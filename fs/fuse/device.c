#include "fs/fuse/device.h"

#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

#define DEVICE "/dev/fuse"
#define DEVICE_NUMBER makedev(10, 229)

/* Newer than the kernel headers that we build with. */
#define NOTIFY_PRUNE 9

/* An interrupt has the id of its request, with this bit set. */
#define INTERRUPT_BIT 1

int device_open(GError **error)
{
	int fd = open(DEVICE, O_RDWR | O_CLOEXEC);
	if (fd >= 0)
		return fd;

	if (errno == EACCES || errno == EPERM)
		error_set(error, CHARTFS_ERROR_DENIED,
			  "no permission to open " DEVICE ": it should have "
			  "mode 0666, and a container must be granted it");
	else if (errno == ENOENT || errno == ENODEV || errno == ENXIO)
		error_set(error, CHARTFS_ERROR_UNAVAILABLE,
			  "there is no " DEVICE ": run \"modprobe fuse\", or "
			  "start the container with \"--device " DEVICE "\"");
	else
		error_set_errno(error, "cannot open " DEVICE);
	return -1;
}

int device_parse_path(const char *path)
{
	uint64_t fd;

	if (!g_str_has_prefix(path, "/dev/fd/") ||
	    !g_ascii_string_to_unsigned(path + strlen("/dev/fd/"), 10, 0,
					INT_MAX, &fd, NULL))
		return -1;
	return (int)fd;
}

static int pending_events(int fd)
{
	struct pollfd wanted = { .fd = fd, .events = POLLIN };

	return poll(&wanted, 1, 0) > 0 ? wanted.revents : 0;
}

bool device_adopt(int fd, GError **error)
{
	struct stat st;
	const char *fault = NULL;

	if (fd <= STDERR_FILENO)
		fault = "is a standard stream; use 3 or above";
	else if (fstat(fd, &st) < 0 || fcntl(fd, F_SETFD, FD_CLOEXEC) < 0)
		fault = "is not open";
	else if (!S_ISCHR(st.st_mode) || st.st_rdev != DEVICE_NUMBER)
		fault = "is not " DEVICE;
	else if (device_has_ended(fd))
		fault = "is not mounted; pass it to mount(2) first";
	else if (!(pending_events(fd) & POLLIN))
		fault = "has been served before; mount a new one";

	return !fault || fail(error, CHARTFS_ERROR_INVALID, "descriptor %d %s",
			      fd, fault);
}

bool device_has_ended(int fd)
{
	return pending_events(fd) & POLLERR;
}

static bool answer(int fd, uint64_t request, int code)
{
	const struct fuse_out_header header = { sizeof(header), -code,
						request };

	return write(fd, &header, sizeof(header)) >= 0;
}

/*
 * Answers an interrupt of the request with EAGAIN, which leaves the request
 * itself alone. The kernel says EINVAL if there was no interrupt, and ENOENT if
 * there is no such request.
 */
bool device_awaits(int fd, uint64_t request)
{
	return request != 0 &&
	       (answer(fd, request | INTERRUPT_BIT, EAGAIN) || errno == EINVAL);
}

void device_refuse(int fd, uint64_t request, int code)
{
	answer(fd, request, code);
}

bool device_prune(int fd, const uint64_t *nodes, size_t count)
{
	struct {
		struct fuse_out_header header;
		uint32_t count;
		uint32_t unused[3];
	} head = { .header.error = NOTIFY_PRUNE, .count = count };
	const struct iovec parts[] = {
		{ &head, sizeof(head) },
		{ (void *)nodes, count * sizeof(*nodes) },
	};

	head.header.len = parts[0].iov_len + parts[1].iov_len;
	return writev(fd, parts, G_N_ELEMENTS(parts)) >= 0 || errno != EINVAL;
}
