/* What /proc and a pidfd tell about another process. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The kernel cuts a process's name to this many bytes. */
#define MAX_PROCESS_NAME 15

/* A file as it is now. It has no padding, so its bytes can be compared. */
struct file_id {
	uint64_t device;
	uint64_t inode;
	uint64_t size;
	int64_t ctime_s;
	int64_t ctime_ns;
};

/* What a process is running. */
struct executable {
	int fd;		   /* O_PATH; -1 if the file cannot be examined */
	char *path;	   /* without " (deleted)"; "" in that case */
	struct file_id id; /* zeroed in that case */
	char process_name[MAX_PROCESS_NAME + 1];
};

/* The functions down to procfs_read_list() send no request to any mount. */

/* False if /proc is missing, or describes another pid namespace. */
bool procfs_is_usable(void);

/*
 * Says that the kernel numbers this mount's callers in another pid namespace,
 * which makes /proc unusable. Call it before starting any thread.
 */
void procfs_mark_foreign(void);

/* Whether we run below the first pid namespace, which contains all others. */
bool procfs_in_child_namespace(void);

/* Finds a thread's process, and the parent of that. Both are 0 on failure. */
void procfs_find_process(pid_t thread, pid_t *process, pid_t *parent);

/* A hash of the process's name, which tells most users of a pid apart. */
unsigned procfs_hash_name(pid_t process);

/* Looks with the access of this user and group. */
struct executable procfs_executable(pid_t process, uid_t uid, gid_t gid);
void executable_clear(struct executable *executable);

/* Whether the file is the one that this process was started from. */
bool executable_is_ours(const struct executable *executable);

/* Returns a pidfd, or -1 with errno set. */
int procfs_open_pidfd(pid_t process);

/* True also for a zombie. */
bool procfs_has_exited(int pidfd);

/*
 * Returns an O_PATH descriptor of the process's root directory, or -1. Sets
 * *cwd to its working directory as a path from there, or to NULL.
 */
int procfs_open_root(pid_t process, char **cwd);

/*
 * Reads "cmdline" or "environ", or returns NULL. That takes a lock of the
 * process, and so may block for as long as the process does.
 */
char **procfs_read_list(pid_t process, const char *name);

typedef struct executable executable_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(executable_t, executable_clear)
