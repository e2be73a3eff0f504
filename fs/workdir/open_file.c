#include "fs/workdir/open_file.h"

#include "base/fd.h"
#include "fs/workdir/kernel_passthrough.h"

#include <errno.h>

/* The layout of a RECORD_FILE in a work directory. */
struct saved_file {
	uint64_t node;
	uint64_t content; /* the id of a projection's, or 0 */
	int32_t flags;
	int32_t route; /* from kernel_passthrough_open() */
	bool is_real;
	bool is_direct;
	bool is_watched;
};

/* Takes fd, or content. */
static struct open_file *open_file_new(struct workdir *workdir,
				       struct node *node, int fd,
				       struct content content,
				       const struct saved_file *saved)
{
	struct open_file *open = g_new0(struct open_file, 1);

	/* A RELEASE may be overtaken by the node's last FORGET. */
	open->node = nodes_ref(workdir->nodes, node);
	open->fd = fd;
	open->writable = (saved->flags & O_ACCMODE) != O_RDONLY;
	open->is_direct = saved->is_direct;
	open->is_watched = saved->is_watched;
	open->content = content;
	if (fd >= 0)
		backing_add_file(workdir->backing, node, fd);
	if (content.entry)
		slot_count_open_files(node->projected->slot, 1);
	return open;
}

/* git writes its objects to files that it has created read-only. */
static bool could_open_again(struct workdir *workdir, const struct node *node,
			     const struct stat *st, int flags)
{
	int access = flags & O_ACCMODE;
	mode_t needed = (access == O_WRONLY ? 0 : S_IRUSR) |
			(access == O_RDONLY ? 0 : S_IWUSR);

	return (st->st_mode & needed) == needed &&
	       nodes_has_name(workdir->nodes, node);
}

void open_file_add(struct workdir *workdir, struct node *node, int fd,
		   const struct stat *st, bool is_watched,
		   struct fuse_file_info *file)
{
	const struct saved_file saved = {
		.node = node->id,
		.flags = file->flags & PASSED_FLAGS,
		.route = kernel_passthrough_open(
			workdir->passthrough, fuse_session_fd(workdir->session),
			node, fd, file),
		.is_real = true,
		.is_direct = file->direct_io,
		.is_watched = is_watched,
	};
	struct open_file *open =
		open_file_new(workdir, node, fd, (struct content){ 0 }, &saved);

	file->fh = handles_add(workdir->files, open, &saved, sizeof(saved));
	if (!could_open_again(workdir, node, st, file->flags))
		handles_keep_fd(workdir->files, file->fh, fd);
}

void open_file_add_projected(struct workdir *workdir, struct node *node,
			     struct content content,
			     struct fuse_file_info *file)
{
	const struct saved_file saved = {
		.node = node->id,
		.content = content.owner ? record_id(content.owner->record) : 0,
	};

	file->fh =
		handles_add(workdir->files,
			    open_file_new(workdir, node, -1, content, &saved),
			    &saved, sizeof(saved));
}

void open_file_free(void *data)
{
	struct open_file *open = data;

	fd_close(&open->fd);
	content_clear(&open->content);
	g_free(open);
}

void open_file_close(struct workdir *workdir, uint64_t handle)
{
	struct open_file *open = handles_take(workdir->files, handle);
	if (!open)
		return;

	if (open->fd >= 0) {
		kernel_passthrough_release(workdir->passthrough,
					   fuse_session_fd(workdir->session),
					   open->node);
		backing_remove_file(workdir->backing, open->node, open->fd);
	} else if (open->content.entry) {
		slot_count_open_files(open->node->projected->slot, -1);
	}
	/* Writes through a mapping, or by the kernel itself, go unseen. */
	if (open->writable)
		projection_note_change(workdir->projection);
	nodes_unref(workdir->nodes, open->node);
	open_file_free(open);
}

static int fd_if_of_node(const void *value, const void *node)
{
	const struct open_file *open = value;

	return open->node == node ? open->fd : -1;
}

void open_files_keep(struct workdir *workdir, const struct node *node)
{
	int saved = errno;

	if (node && backing_has_file(workdir->backing, node))
		handles_keep_fds(workdir->files, fd_if_of_node, node);
	errno = saved;
}

static struct open_file *restore_real(struct workdir *workdir,
				      struct node *node, struct record *record)
{
	const struct saved_file *saved = record_data(record);
	struct stat st;
	int fd = record_take_fd(record);

	if (fd < 0)
		fd = backing_open(workdir->backing, node, saved->flags, &st);
	if (fd < 0)
		return NULL;
	kernel_passthrough_restore(workdir->passthrough, node, saved->route);
	return open_file_new(workdir, node, fd, (struct content){ 0 }, saved);
}

static struct open_file *restore_projected(struct workdir *workdir,
					   struct node *node,
					   const struct saved_file *saved)
{
	struct content content = projected_file_content_in(
		node->projected,
		slots_find_restored_content(workdir->slots, saved->content));

	if (content.entry || !node->projected->slot)
		return open_file_new(workdir, node, -1, content, saved);
	content_clear(&content);
	return NULL;
}

static void *restore(struct record *record, void *data)
{
	struct workdir *workdir = data;
	const struct saved_file *saved = record_data(record);
	g_autoptr(node_t) node = nodes_acquire(workdir->nodes, saved->node);

	if (node && saved->is_real)
		return restore_real(workdir, node, record);
	return node && node->projected ? restore_projected(workdir, node, saved)
				       : NULL;
}

void open_files_restore(struct workdir *workdir)
{
	handles_restore(workdir->files, restore, workdir);
}
