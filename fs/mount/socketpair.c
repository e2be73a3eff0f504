#include "fs/mount/socketpair.h"

#include "base/error.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define SUCCESS (-1)

struct report {
	int code; /* SUCCESS, or an enum error_code */
	char message[4096];
};

union rights {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

bool socketpair_open(int *one_end, int *other_end, GError **error)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(error, "cannot create a socket pair");
	*one_end = ends[0];
	*other_end = ends[1];
	return true;
}

void socketpair_report(int channel, const GError *error)
{
	struct report report = { .code = error ? error->code : SUCCESS };

	if (error)
		g_strlcpy(report.message, error->message,
			  sizeof(report.message));
	TEMP_FAILURE_RETRY(
		send(channel, &report, sizeof(report), MSG_NOSIGNAL));
}

bool socketpair_await(int channel, GError **error)
{
	struct report report;

	if (TEMP_FAILURE_RETRY(recv(channel, &report, sizeof(report), 0)) !=
	    sizeof(report))
		return fail(error, CHARTFS_ERROR_UNAVAILABLE,
			    "the filesystem process died as it started");
	return report.code == SUCCESS ||
	       fail(error, report.code, "%s", report.message);
}

static struct msghdr message_of(struct iovec *data, union rights *rights)
{
	return (struct msghdr){
		.msg_iov = data,
		.msg_iovlen = 1,
		.msg_control = rights,
		.msg_controllen = sizeof(*rights),
	};
}

bool socketpair_send_fd(int channel, int fd)
{
	char byte = 0;
	struct iovec data = { &byte, 1 };
	union rights rights = { .space = { 0 } };
	struct msghdr message = message_of(&data, &rights);

	rights.header.cmsg_level = SOL_SOCKET;
	rights.header.cmsg_type = SCM_RIGHTS;
	rights.header.cmsg_len = CMSG_LEN(sizeof(fd));
	memcpy(CMSG_DATA(&rights.header), &fd, sizeof(fd));
	return TEMP_FAILURE_RETRY(sendmsg(channel, &message, MSG_NOSIGNAL)) > 0;
}

int socketpair_receive_fd(int channel)
{
	char byte;
	struct iovec data = { &byte, 1 };
	union rights rights = { .space = { 0 } };
	struct msghdr message = message_of(&data, &rights);
	int fd = -1;

	if (TEMP_FAILURE_RETRY(recvmsg(channel, &message, MSG_CMSG_CLOEXEC)) >
		    0 &&
	    rights.header.cmsg_type == SCM_RIGHTS)
		memcpy(&fd, CMSG_DATA(&rights.header), sizeof(fd));
	return fd;
}
