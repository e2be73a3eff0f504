/* The filesystem that covers a work directory, from its start to its end. */
#include "fs/fuse/filesystem.h"

#include "fs/fuse/device.h"
#include "fs/workdir/kernel_passthrough.h"
#include "fs/workdir/ops.h"
#include "fs/workdir/workdir.h"

#define SHARED_TIMEOUT 1.0
#define EXCLUSIVE_TIMEOUT 86400.0

/* The kernel forgets nodes only when memory is short, unless it is asked. */
#define MAX_NODES 131072

static void negotiate(void *data, struct fuse_conn_info *kernel)
{
	struct workdir *workdir = data;
	unsigned wanted = FUSE_CAP_POSIX_ACL | FUSE_CAP_DONT_MASK |
			  FUSE_CAP_PARALLEL_DIROPS;
	/* Without the first two the kernel clears set-id bits for us. */
	unsigned unwanted = FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_ATOMIC_O_TRUNC |
			    FUSE_CAP_SPLICE_READ;

	if (workdir->options.exclusive) {
		wanted |= FUSE_CAP_CACHE_SYMLINKS;
		unwanted |= FUSE_CAP_AUTO_INVAL_DATA;
	}
	kernel->want = (kernel->want | (kernel->capable & wanted)) & ~unwanted;
	if (workdir->options.exclusive)
		offload_negotiate(workdir->offload, kernel);
}

/* With no lock or flush handler, the kernel does the one and skips the other.
 */
static const struct fuse_lowlevel_ops operations = {
	.init = negotiate,
	.lookup = entries_lookup,
	.forget = entries_forget,
	.forget_multi = entries_forget_multi,
	.mknod = entries_mknod,
	.mkdir = entries_mkdir,
	.symlink = entries_symlink,
	.link = entries_link,
	.unlink = entries_unlink,
	.rmdir = entries_rmdir,
	.rename = entries_rename,
	.getattr = attributes_get,
	.setattr = attributes_set,
	.readlink = attributes_readlink,
	.statfs = attributes_statfs,
	.getxattr = attributes_getxattr,
	.listxattr = attributes_listxattr,
	.setxattr = attributes_setxattr,
	.removexattr = attributes_removexattr,
	.open = contents_open,
	.create = contents_create,
	.read = contents_read,
	.write = contents_write,
	.fsync = contents_fsync,
	.fallocate = contents_fallocate,
	.lseek = contents_lseek,
	.copy_file_range = contents_copy,
	.release = contents_release,
	.opendir = directories_open,
	.readdir = directories_read,
	.readdirplus = directories_read_plus,
	.fsyncdir = directories_fsync,
	.releasedir = directories_release,
};

static void *create(const struct filesystem_options *options, GError **error)
{
	struct backing *backing =
		backing_new(options->backing_fd, options->incarnation, error);
	if (!backing)
		return NULL;

	struct workdir *workdir = g_new0(struct workdir, 1);
	workdir->options = *options;
	workdir->backing = backing;
	workdir->nodes = backing_nodes(backing);
	workdir->parking = parking_new();
	workdir->projection =
		projection_new(&workdir->options, backing, workdir->parking);
	workdir->offload = offload_new();
	workdir->files = handles_new(options->incarnation, contents_free);
	workdir->directories =
		handles_new(options->incarnation, directories_free);
	workdir->timeout =
		options->exclusive ? EXCLUSIVE_TIMEOUT : SHARED_TIMEOUT;
	workdir->device = nodes_get(workdir->nodes, FUSE_ROOT_ID)->dev;
	workdir->can_prune = true;
	g_mutex_init(&workdir->realizing);
	return workdir;
}

static void prune(struct workdir *workdir)
{
	g_autofree uint64_t *ids = g_new(uint64_t, MAX_NODES);
	size_t count = nodes_surplus(workdir->nodes, MAX_NODES, ids, MAX_NODES);

	if (count > 0)
		workdir->can_prune = connection_prune(
			fuse_session_fd(workdir->session), ids, count);
}

static void keep_house(void *data)
{
	struct workdir *workdir = data;

	projection_sweep(workdir->projection);
	if (workdir->can_prune)
		prune(workdir);
}

static void start(void *data, struct fuse_session *session)
{
	struct workdir *workdir = data;

	workdir->session = session;
	workdir->keeper = keeper_start(workdir->parking, keep_house, workdir);
	engine_trim(workdir->options.engine);
}

static void stop(void *data)
{
	struct workdir *workdir = data;

	parking_close(workdir->parking);
	keeper_stop(workdir->keeper);
}

static void destroy(void *data)
{
	struct workdir *workdir = data;

	g_clear_pointer(&workdir->keeper, keeper_free);
	handles_free(workdir->files);
	handles_free(workdir->directories);
	offload_free(workdir->offload);
	backing_free(workdir->backing);
	projection_free(workdir->projection);
	parking_free(workdir->parking);
	g_mutex_clear(&workdir->realizing);
	g_free(workdir);
}

static unsigned parked(void *data)
{
	return parking_count(((struct workdir *)data)->parking);
}

const struct filesystem_type workdir_filesystem = {
	.operations = &operations,
	.create = create,
	.start = start,
	.stop = stop,
	.destroy = destroy,
	.parked = parked,
};
