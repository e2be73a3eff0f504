/* Opening and listing directories. */
#include "fs/workdir/ops.h"

#include "base/fd.h"
#include "fs/workdir/workdir.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* It needs no lock, as the kernel sends one request at a time for it. */
struct open_directory {
	struct node *node;
	struct dirents *fixed; /* all the entries, if some are projected */

	DIR *stream;		/* NULL until it is read */
	off_t offset;		/* of what the stream has next */
	struct dirent *pending; /* read, but too large for the last answer */
};

/* The layout of a RECORD_DIRECTORY in a work directory. */
struct saved_directory {
	uint64_t node;
	uint64_t has_fixed;
	char fixed[]; /* a DIRENTS_TYPE */
};

/* Takes fixed. */
static struct open_directory *open_dir_new(struct node *node,
					   struct dirents *fixed)
{
	struct open_directory *open = g_new0(struct open_directory, 1);

	open->node = nodes_ref(node->table, node);
	open->fixed = fixed;
	return open;
}

void *open_dir_restore(struct record *record, void *nodes)
{
	const struct saved_directory *saved = record_data(record);
	g_autoptr(node_t) node = nodes_acquire(nodes, saved->node);
	if (!node || !saved->has_fixed)
		return node ? open_dir_new(node, NULL) : NULL;

	g_autoptr(GVariant) fixed = g_variant_ref_sink(g_variant_new_from_data(
		G_VARIANT_TYPE(DIRENTS_TYPE), saved->fixed,
		record_size(record) - sizeof(*saved), false, NULL, NULL));
	return open_dir_new(node, dirents_from_variant(fixed));
}

/* Takes entries, which may be NULL, and returns the handle. */
static uint64_t open_dir_add(struct workdir *workdir, struct node *node,
			     struct dirents *entries)
{
	g_autoptr(GVariant) fixed =
		entries ? g_variant_ref_sink(dirents_to_variant(entries))
			: NULL;
	size_t size = sizeof(struct saved_directory) +
		      (fixed ? g_variant_get_size(fixed) : 0);
	g_autofree struct saved_directory *saved = g_malloc(size);

	saved->node = node->id;
	saved->has_fixed = fixed != NULL;
	if (fixed)
		g_variant_store(fixed, saved->fixed);
	return handles_add(workdir->directories, open_dir_new(node, entries),
			   saved, size);
}

void open_dir_free(void *data)
{
	struct open_directory *open = data;

	g_clear_pointer(&open->fixed, dirents_free);
	g_clear_pointer(&open->stream, closedir);
	node_unref(open->node);
	g_free(open);
}

static int open_readable(struct workdir *workdir, struct node *node)
{
	autoborrowed borrowed = backing_borrow(workdir->backing, node);
	if (borrowed.fd < 0)
		return -1;

	/* Without privilege, "." needs a permission that reading does not. */
	int fd = openat(borrowed.fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return fd < 0 && errno == EACCES
		       ? open(fd_path(borrowed.fd).text, O_RDONLY | O_CLOEXEC)
		       : fd;
}

static DIR *open_stream(struct workdir *workdir, struct node *node)
{
	autofd int fd = open_readable(workdir, node);
	DIR *stream = fd < 0 ? NULL : fdopendir(fd);

	if (stream)
		g_steal_fd(&fd);
	return stream;
}

/* NULL at the end with errno 0, or on failure. */
static struct dirent *next_entry(DIR *stream)
{
	errno = 0;
	return readdir(stream);
}

/* A real name wins over a projected one. */
static struct dirents *merge(struct workdir *workdir, struct node *node,
			     const struct dirents *projected)
{
	DIR *stream = open_stream(workdir, node);
	if (!stream)
		return NULL;

	g_autoptr(dirents_t) all =
		dirents_new(workdir_inode(workdir, node->dev, node->ino));
	for (const struct dirent *entry; (entry = next_entry(stream));)
		dirents_add(all, entry->d_name, DTTOIF(entry->d_type),
			    workdir_inode(workdir, node->dev, entry->d_ino));

	int failure = errno;
	closedir(stream);
	dirents_add_all(all, projected);
	errno = failure;
	return failure ? NULL : g_steal_pointer(&all);
}

/* The kernel keeps its copy of a listing in step with the changes it sees. */
static bool may_keep_listing(struct workdir *workdir, struct node *node)
{
	if (workdir->options.exclusive)
		return atomic_exchange(&node->content_stamp, 1) == 1;

	/* Once the entries have expired, one listing renews them all. */
	struct stat st;
	int64_t now = g_get_monotonic_time();
	bool keep = backing_stat(workdir->backing, node, &st) &&
		    workdir_revalidate(workdir, node, &st) &&
		    now - node->listed < workdir->timeout * G_USEC_PER_SEC;
	if (!keep)
		node->listed = now;
	return keep;
}

static void reply_opened(fuse_req_t req, struct node *node,
			 struct dirents *entries)
{
	struct workdir *workdir = workdir_of(req);
	struct fuse_file_info file = { .keep_cache = true };

	if (entries && node->real) {
		g_autoptr(dirents_t) projected = entries;

		entries = merge(workdir, node, projected);
		if (!entries) {
			fuse_reply_err(req, errno);
			return;
		}
	}
	if (!entries) {
		file.cache_readdir = true;
		file.keep_cache = may_keep_listing(workdir, node);
	}

	file.fh = open_dir_add(workdir, node, entries);
	if (fuse_reply_open(req, &file) != 0)
		open_dir_free(handles_take(workdir->directories, file.fh));
}

void op_opendir(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
	struct projection *projection = workdir_of(req)->projection;
	const struct retry retry = { id, .with_file = op_opendir,
				     .file = *file };
	struct caller caller = { .view = VIEW_REAL };
	g_autoptr(node_t) node = workdir_node(req, id);

	if (!node || (projection_may_list(projection, node) &&
		      !workdir_identify(req, &retry, &caller)))
		return;
	if (!projection_list(projection, &caller, req, node, file->flags,
			     reply_opened))
		workdir_retry(req, &retry);
}

/* One answer to READDIR or READDIRPLUS, as it is filled. */
struct page {
	fuse_req_t req;
	struct node *directory;
	char *bytes;
	size_t size;
	size_t used;
	GPtrArray *looked_up; /* nodes; NULL unless attributes are wanted */
};

static bool is_dot(const char *name)
{
	return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

static void add_attributes(struct page *page, const char *name,
			   struct fuse_entry_param *shown)
{
	struct workdir *workdir = workdir_of(page->req);
	struct stat st;
	struct node *node =
		backing_lookup(workdir->backing, page->directory, name, &st);

	if (node) {
		*shown = workdir_entry(workdir, node, name, &st);
		g_ptr_array_add(page->looked_up, node);
	}
}

static bool add_entry(struct page *page, const struct dirent *entry)
{
	struct fuse_entry_param shown = {
		.attr.st_mode = DTTOIF(entry->d_type),
		.attr.st_ino =
			workdir_inode(workdir_of(page->req),
				      page->directory->dev, entry->d_ino),
	};
	const char *name = entry->d_name;
	char *end = page->bytes + page->used;
	size_t room = page->size - page->used;
	size_t needed = page->looked_up
				? fuse_add_direntry_plus(page->req, NULL, 0,
							 name, NULL, 0)
				: fuse_add_direntry(page->req, end, room, name,
						    &shown.attr, entry->d_off);
	if (needed > room)
		return false;

	if (page->looked_up) {
		if (!is_dot(name))
			add_attributes(page, name, &shown);
		fuse_add_direntry_plus(page->req, end, room, name, &shown,
				       entry->d_off);
	}
	page->used += needed;
	return true;
}

static bool fill(struct page *page, struct open_directory *open, off_t offset)
{
	if (!open->stream)
		open->stream =
			open_stream(workdir_of(page->req), page->directory);
	if (!open->stream)
		return false;
	if (offset != open->offset) {
		seekdir(open->stream, offset);
		open->offset = offset;
		open->pending = NULL;
	}

	for (;; open->pending = NULL) {
		if (!open->pending)
			open->pending = next_entry(open->stream);
		if (!open->pending)
			return errno == 0 || page->used > 0;
		if (!add_entry(page, open->pending))
			return true;
		open->offset = open->pending->d_off;
	}
}

static void read_directory(fuse_req_t req, size_t size, off_t offset,
			   uint64_t handle, bool plus)
{
	struct workdir *workdir = workdir_of(req);
	struct open_directory *open = handles_get(workdir->directories, handle);
	if (!open) {
		fuse_reply_err(req, ESTALE);
		return;
	}
	if (open->fixed) {
		dirents_reply(open->fixed, req, size, offset, plus);
		return;
	}

	g_autofree char *bytes = g_malloc(size);
	g_autoptr(GPtrArray) looked_up = plus ? g_ptr_array_new() : NULL;
	struct page page = { req, open->node, bytes, size, 0, looked_up };
	if (!fill(&page, open, offset))
		fuse_reply_err(req, errno);
	else if (fuse_reply_buf(req, bytes, page.used) != 0 && plus)
		for (unsigned i = 0; i < looked_up->len; i++)
			nodes_forget(workdir->nodes, looked_up->pdata[i], 1);
}

void op_readdir(fuse_req_t req, fuse_ino_t id G_GNUC_UNUSED, size_t size,
		off_t offset, struct fuse_file_info *file)
{
	read_directory(req, size, offset, file->fh, false);
}

void op_readdirplus(fuse_req_t req, fuse_ino_t id G_GNUC_UNUSED, size_t size,
		    off_t offset, struct fuse_file_info *file)
{
	read_directory(req, size, offset, file->fh, true);
}

void op_fsyncdir(fuse_req_t req, fuse_ino_t id, int data_only G_GNUC_UNUSED,
		 struct fuse_file_info *file G_GNUC_UNUSED)
{
	g_autoptr(node_t) node = workdir_node(req, id);
	if (!node)
		return;

	bool real = node->real;
	autofd int fd = real ? open_readable(workdir_of(req), node) : -1;
	fuse_reply_err(req, !real || (fd >= 0 && fsync(fd) == 0) ? 0 : errno);
}

void op_releasedir(fuse_req_t req, fuse_ino_t id G_GNUC_UNUSED,
		   struct fuse_file_info *file)
{
	struct open_directory *open =
		handles_take(workdir_of(req)->directories, file->fh);

	if (open)
		open_dir_free(open);
	fuse_reply_err(req, 0);
}
