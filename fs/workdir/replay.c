#include "fs/workdir/replay.h"

#include "fs/fuse/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/xattr.h>

bool replay_explains(int code)
{
	return errno == code && journal_is_replay();
}

/* Unlike a file's name, the kernel has not checked whether it exists. */
bool replay_has_changed_xattr(const char *path, const char *name)
{
	/* One is added because a note cannot be 0. */
	uint64_t now = 1 + (getxattr(path, name, NULL, 0) >= 0);

	return journal_note(now) != now;
}

/* Opening it instead could fail, since its mode may forbid that. */
void replay_undo_create(struct workdir *workdir, struct node *parent,
			int directory, const char *name)
{
	struct stat st;

	if (journal_is_replay() &&
	    fstatat(directory, name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
	    S_ISREG(st.st_mode) && st.st_size == 0)
		backing_unlink(workdir->backing, parent, name, 0);
}

static bool is_on_disk(struct workdir *workdir, struct node *parent,
		       const char *name)
{
	autoborrowed directory = backing_borrow(workdir->backing, parent);
	struct stat st;

	return directory.fd < 0 ||
	       fstatat(directory.fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0 ||
	       errno != ENOENT;
}

bool replay_has_removed(struct workdir *workdir, struct node *parent,
			const char *name)
{
	if (!journal_is_replay())
		return false;

	g_autoptr(node_t) node = nodes_child(workdir->nodes, parent, name);
	if ((node && !node->real) ||
	    (parent->real && is_on_disk(workdir, parent, name)))
		return false;

	nodes_unlink(workdir->nodes, parent, name, NULL);
	if (node && !nodes_has_name(workdir->nodes, node))
		nodes_retire(workdir->nodes, node);
	return true;
}

/* backing_restore() has made the table agree with the disk. */
bool replay_has_renamed(struct workdir *workdir, struct node *parent,
			const char *name)
{
	g_autoptr(node_t) node = nodes_child(workdir->nodes, parent, name);
	uint64_t now = node ? node->id : UINT64_MAX;

	return journal_note(now) != now;
}

size_t replay_appended(int fd, size_t size)
{
	struct stat st;
	if (fstat(fd, &st) < 0)
		return 0;

	/* One is added because a note cannot be 0. */
	uint64_t now = st.st_size + 1;
	uint64_t before = journal_note(now);
	return now > before ? MIN(now - before, size) : 0;
}
