/*
 * A list is named BACKING.CONNECTION.locks. Whoever reads or writes it holds a
 * flock on it.
 */
#include "fs/workdir/git_locks.h"

#include "base/dirtree.h"
#include "base/fd.h"
#include "base/guard.h"
#include "base/log.h"
#include "base/path.h"
#include "base/timing.h"
#include "fs/caller/procfs.h"
#include "fs/fuse/caller.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define DIRECTORY "mounts"
#define SUFFIX ".locks"

/* A list is compacted when it has doubled, and grown by this much more. */
#define MIN_GROWTH (16 << 10)

struct git_locks {
	const struct filesystem_options *options;
	atomic_bool has_others; /* the backing has lists that had to stay */

	GMutex lock; /* guards the rest; held across writes to the list */
	int list;    /* -1 until the first lock is noted */
	off_t size;
	off_t compacted_size;
};

/* Leaves out the device number if it can, since a reboot may change that. */
static char *list_prefix(const struct filesystem_options *options)
{
	struct file_identity root = { 0 };
	struct stat st = { 0 };

	file_identify(options->backing_fd, "", &root);
	fstat(options->backing_fd, &st);
	return g_strdup_printf("%" PRIu64 "-%" PRIu64 ".", root.inode,
			       root.birth ? (uint64_t)root.birth
					  : (uint64_t)st.st_dev);
}

static char *list_name(const struct filesystem_options *options)
{
	g_autofree char *prefix = list_prefix(options);

	return g_strconcat(prefix, options->connection_id, SUFFIX, NULL);
}

/* The worker can write to the cache, so a link there is not followed. */
static int open_directory(const struct filesystem_options *options)
{
	g_autofree char *path =
		g_build_filename(options->cache, DIRECTORY, NULL);

	return open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* Returns -1 if another process has the list, or it is not this user's. */
static int open_list(int directory, const char *name, int flags,
		     struct stat *st)
{
	autofd int fd = openat(
		directory, name,
		flags | O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);

	if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || fstat(fd, st) < 0 ||
	    !S_ISREG(st->st_mode) || st->st_nlink != 1 ||
	    st->st_uid != geteuid())
		return -1;
	return g_steal_fd(&fd);
}

/*
 * Each connection has a read lock on a byte of its backing directory. That
 * belongs to the descriptor which the supervisor holds and hands over, so it
 * lasts even while no filesystem process is running.
 */
static struct flock byte_of(const char *name, short type)
{
	return (struct flock){ .l_type = type,
			       .l_start = 1 + g_str_hash(name) / 2,
			       .l_len = 1 };
}

static bool is_connected(int backing, const char *name)
{
	struct flock byte = byte_of(name, F_WRLCK);

	return fcntl(backing, F_OFD_GETLK, &byte) == 0 &&
	       byte.l_type != F_UNLCK;
}

/* git names its locks by absolute paths, so it may use them on a new mount. */
static bool is_held(const struct lock_record *record)
{
	return record->holder != 0 && process_may_be_running(record->holder) &&
	       procfs_hash_name(record->holder) == record->holder_name;
}

static void remove_lock(int directory, const struct lock_record *record,
			void *any_held)
{
	if (is_held(record))
		*(bool *)any_held = true;
	else if (unlinkat(directory, path_name(record->path), 0) == 0)
		log_warning("removed %s, which git left when it lost the mount",
			    record->path);
	else
		log_error("cannot remove %s, which git left when it lost the "
			  "mount: %s",
			  record->path, g_strerror(errno));
}

/*
 * Removes a list's locks, unless backing is -1, and then the list. Returns
 * false if it has to stay for now.
 */
static bool remove_list(int directory, const char *name, int backing)
{
	struct stat st;
	autofd int list = open_list(directory, name, 0, &st);
	if (list < 0)
		return false;

	bool any_held = false;
	if (backing >= 0)
		lock_list_visit(list, backing, false, remove_lock, &any_held);
	return !any_held && unlinkat(directory, name, 0) == 0;
}

static bool is_abandoned(int directory, const char *name)
{
	struct stat st;

	return fstatat(directory, name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
	       dirtree_modified(&st) < g_get_real_time() - LOCK_LIST_LIFETIME;
}

/* Returns whether another connection's list for this backing is left. */
static bool clear_lost_connections(const struct filesystem_options *options)
{
	g_autofree char *prefix = list_prefix(options);
	g_autofree char *own = list_name(options);
	autofd int directory = open_directory(options);
	g_autoptr(GDir) listing =
		directory < 0 ? NULL
			      : g_dir_open(fd_path(directory).text, 0, NULL);
	bool is_left = false;

	for (const char *name; listing && (name = g_dir_read_name(listing));) {
		if (!g_str_has_suffix(name, SUFFIX) || strcmp(name, own) == 0)
			continue;

		/* Another backing may be gone for good, as a deleted pod's. */
		if (g_str_has_prefix(name, prefix))
			is_left |= is_connected(options->backing_fd, name) ||
				   !remove_list(directory, name,
						options->backing_fd);
		else if (is_abandoned(directory, name))
			remove_list(directory, name, -1);
	}
	return is_left;
}

static void open_own_list(struct git_locks *locks, int flags)
{
	g_autofree char *name = list_name(locks->options);
	autofd int directory = open_directory(locks->options);
	struct stat st;

	locks->list = open_list(directory, name, flags, &st);
	if (locks->list >= 0)
		locks->size = st.st_size;
}

struct git_locks *git_locks_new(const struct filesystem_options *options)
{
	struct git_locks *locks = g_new0(struct git_locks, 1);
	g_autofree char *name = list_name(options);
	struct flock byte = byte_of(name, F_RDLCK);

	fcntl(options->backing_fd, F_OFD_SETLK, &byte);
	locks->options = options;
	g_mutex_init(&locks->lock);
	open_own_list(locks, 0);
	locks->has_others = clear_lost_connections(options);
	return locks;
}

void git_locks_free(struct git_locks *locks)
{
	fd_close(&locks->list);
	g_mutex_clear(&locks->lock);
	g_free(locks);
}

void git_locks_sweep(struct git_locks *locks)
{
	if (locks->has_others)
		locks->has_others = clear_lost_connections(locks->options);
}

bool git_locks_may_remove(const struct git_locks *locks, const char *name)
{
	return locks->has_others && lock_list_matches(name);
}

static bool write_at(struct git_locks *locks, off_t offset, const GString *text)
{
	if (pwrite(locks->list, text->str, text->len, offset) !=
	    (ssize_t)text->len)
		return false;
	locks->size = offset + (off_t)text->len;
	return true;
}

static void keep_lock(int directory G_GNUC_UNUSED,
		      const struct lock_record *record, void *kept)
{
	lock_list_format(kept, record);
}

static void compact_locked(struct git_locks *locks)
{
	g_autoptr(GString) kept = g_string_new(NULL);

	lock_list_visit(locks->list, locks->options->backing_fd, true,
			keep_lock, kept);
	if (write_at(locks, 0, kept) && ftruncate(locks->list, locks->size) < 0)
		log_debug("cannot shorten the list of git's locks: %s",
			  g_strerror(errno));
	locks->compacted_size = locks->size;
}

static void append(struct git_locks *locks, const struct lock_record *record)
{
	g_autoptr(GString) text = g_string_new(NULL);
	lock_list_format(text, record);

	guard(&locks->lock);
	if (locks->list < 0)
		open_own_list(locks, O_CREAT);
	if (locks->list < 0)
		return;
	if (locks->size > 2 * locks->compacted_size + MIN_GROWTH)
		compact_locked(locks);
	write_at(locks, locks->size, text);
}

struct lock_record git_locks_announce(struct git_locks *locks, const char *path,
				      pid_t holder)
{
	const struct lock_record record = {
		.file.birth = g_get_real_time(),
		.holder = holder,
		.holder_name = holder ? procfs_hash_name(holder) : 0,
		.path = path,
	};

	append(locks, &record);
	return record;
}

void git_locks_confirm(struct git_locks *locks, struct lock_record *record,
		       int fd)
{
	int saved_errno = errno;

	if (fd < 0 || !file_identify(fd, "", &record->file))
		record->file.birth = 0;
	append(locks, record);
	errno = saved_errno;
}

void git_locks_finish(const struct filesystem_options *options, bool was_cut)
{
	if (options->backing_fd < 0)
		return;

	g_autofree char *name = list_name(options);
	autofd int directory = open_directory(options);
	remove_list(directory, name, was_cut ? options->backing_fd : -1);
}
