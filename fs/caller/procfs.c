#include "fs/caller/procfs.h"

#include "base/fd.h"
#include "base/path.h"
#include "fetch/client/fsuid.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define DELETED_SUFFIX " (deleted)"

/* The kernel allows a program's arguments and environment 6 MiB together. */
#define MAX_LIST_SIZE (6 << 20)

/* The kernel's PROC_PID_INIT_INO. */
#define FIRST_PID_NAMESPACE 0xEFFFFFFCU

struct proc_path {
	char text[64];
};

static struct proc_path proc_path(pid_t process, const char *name)
{
	struct proc_path path;

	g_snprintf(path.text, sizeof(path.text), "/proc/%d/%s", process, name);
	return path;
}

static int open_entry(pid_t process, const char *name, int flags)
{
	return open(proc_path(process, name).text, flags | O_CLOEXEC);
}

/* Reads the start of a file as a string, which is empty on failure. */
static void read_start(pid_t process, const char *name, char *text, size_t size)
{
	autofd int fd = open_entry(process, name, O_RDONLY);
	ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);

	text[MAX(length, 0)] = '\0';
}

static void *check_proc(void *unused G_GNUC_UNUSED)
{
	g_autofree char *self = g_file_read_link("/proc/self", NULL);

	return GINT_TO_POINTER(self && strtol(self, NULL, 10) == getpid());
}

static bool is_foreign;

void procfs_mark_foreign(void)
{
	is_foreign = true;
}

bool procfs_is_usable(void)
{
	static GOnce once = G_ONCE_INIT;

	return !is_foreign && g_once(&once, check_proc, NULL) != NULL;
}

bool procfs_in_child_namespace(void)
{
	struct stat st;

	return stat("/proc/self/ns/pid", &st) == 0 &&
	       st.st_ino != FIRST_PID_NAMESPACE;
}

static pid_t status_field(const char *status, const char *label)
{
	const char *line = strstr(status, label);

	return line ? (pid_t)strtol(line + strlen(label), NULL, 10) : 0;
}

void procfs_find_process(pid_t thread, pid_t *process, pid_t *parent)
{
	char status[256];

	read_start(thread, "status", status, sizeof(status));
	*process = status_field(status, "\nTgid:");
	*parent = status_field(status, "\nPPid:");
}

unsigned procfs_hash_name(pid_t process)
{
	char name[MAX_PROCESS_NAME + 1];

	read_start(process, "comm", name, sizeof(name));
	return g_str_hash(name);
}

/* Uses the attributes that the kernel has, since the file may be on a mount. */
static bool read_file_id(int fd, struct file_id *id)
{
	struct statx st;
	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
		  STATX_INO | STATX_SIZE | STATX_CTIME, &st) < 0)
		return false;

	*id = (struct file_id){
		.device = makedev(st.stx_dev_major, st.stx_dev_minor),
		.inode = st.stx_ino,
		.size = st.stx_size,
		.ctime_s = st.stx_ctime.tv_sec,
		.ctime_ns = st.stx_ctime.tv_nsec,
	};
	return true;
}

static char *path_of(int fd)
{
	return g_file_read_link(fd_path(fd).text, NULL);
}

static int open_executable(pid_t process, uid_t uid, gid_t gid)
{
	g_auto(fsuid_t) as_caller = fsuid_read_as(uid, gid);

	return as_caller.failed ? -1 : open_entry(process, "exe", O_PATH);
}

struct executable procfs_executable(pid_t process, uid_t uid, gid_t gid)
{
	struct executable found = { .fd = open_executable(process, uid, gid) };

	if (found.fd >= 0)
		found.path = path_of(found.fd);
	if (!found.path || !read_file_id(found.fd, &found.id)) {
		executable_clear(&found);
		found.path = g_strdup("");
	}
	if (g_str_has_suffix(found.path, DELETED_SUFFIX))
		found.path[strlen(found.path) - strlen(DELETED_SUFFIX)] = '\0';

	read_start(process, "comm", found.process_name,
		   sizeof(found.process_name));
	found.process_name[strcspn(found.process_name, "\n")] = '\0';
	return found;
}

void executable_clear(struct executable *executable)
{
	fd_close(&executable->fd);
	g_clear_pointer(&executable->path, g_free);
}

static void *read_own_id(void *id)
{
	autofd int fd = open("/proc/self/exe", O_PATH | O_CLOEXEC);

	return fd >= 0 && read_file_id(fd, id) ? id : NULL;
}

bool executable_is_ours(const struct executable *executable)
{
	static GOnce once = G_ONCE_INIT;
	static struct file_id storage;
	const struct file_id *ours = g_once(&once, read_own_id, &storage);

	return ours && executable->id.device == ours->device &&
	       executable->id.inode == ours->inode;
}

int procfs_open_pidfd(pid_t process)
{
	return (int)syscall(SYS_pidfd_open, process, 0);
}

bool procfs_has_exited(int pidfd)
{
	struct pollfd ended = { .fd = pidfd, .events = POLLIN };

	return poll(&ended, 1, 0) > 0;
}

int procfs_open_root(pid_t process, char **cwd)
{
	/* The kernel spells both from our root, which differs under chroot. */
	g_autofree char *root =
		g_file_read_link(proc_path(process, "root").text, NULL);
	g_autofree char *directory =
		g_file_read_link(proc_path(process, "cwd").text, NULL);

	*cwd = root && directory ? g_strdup(path_below(root, directory)) : NULL;
	return open_entry(process, "root", O_PATH);
}

char **procfs_read_list(pid_t process, const char *name)
{
	autofd int fd = open_entry(process, name, O_RDONLY);
	g_autoptr(GBytes) bytes =
		fd < 0 ? NULL : fd_read_all(fd, MAX_LIST_SIZE);
	if (!bytes)
		return NULL;

	size_t size;
	const char *text = g_bytes_get_data(bytes, &size);
	g_autoptr(GStrvBuilder) list = g_strv_builder_new();
	for (size_t i = 0; i < size; i += strlen(text + i) + 1)
		g_strv_builder_add(list, text + i);
	return g_strv_builder_end(list);
}
