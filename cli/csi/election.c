#include "cli/csi/election.h"

#include "base/error.h"

#include <fcntl.h>

int election_open(const char *state_dir, GError **error)
{
	g_autofree char *path = g_build_filename(state_dir, "roles", NULL);
	int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0)
		error_set_errno(error, "cannot open %s", path);
	return fd;
}

static struct flock lock_of(enum role role, short type)
{
	return (struct flock){ .l_type = type, .l_start = role, .l_len = 1 };
}

bool election_take(int fd, enum role role)
{
	struct flock lock =
		lock_of(role, role == ROLE_ACTIVE ? F_WRLCK : F_RDLCK);

	return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

void election_leave(int fd, enum role role)
{
	struct flock lock = lock_of(role, F_UNLCK);

	fcntl(fd, F_OFD_SETLK, &lock);
}

bool election_finds(int fd, enum role role)
{
	struct flock lock = lock_of(role, F_WRLCK);

	return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}
