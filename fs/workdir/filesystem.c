#include "fs/workdir/filesystem.h"

#include "base/timing.h"
#include "fs/fuse/device.h"
#include "fs/fuse/journal.h"
#include "fs/workdir/git_locks.h"
#include "fs/workdir/kernel_passthrough.h"
#include "fs/workdir/open_file.h"
#include "fs/workdir/ops.h"
#include "fs/workdir/overwrite.h"
#include "fs/workdir/workdir.h"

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
	kernel->max_write = MIN(kernel->max_write, JOURNAL_MAX_WRITE);
	kernel->want = (kernel->want | (kernel->capable & wanted)) & ~unwanted;
	if (workdir->options.exclusive)
		kernel_passthrough_negotiate(workdir->passthrough, kernel);
}

/* Without handlers, the kernel locks locally and stops sending FLUSH. */
static const struct fuse_lowlevel_ops operations = {
	.init = negotiate,
	.lookup = op_lookup,
	.forget = op_forget,
	.forget_multi = op_forget_multi,
	.mknod = op_mknod,
	.mkdir = op_mkdir,
	.symlink = op_symlink,
	.link = op_link,
	.unlink = op_unlink,
	.rmdir = op_rmdir,
	.rename = op_rename,
	.getattr = op_getattr,
	.setattr = op_setattr,
	.readlink = op_readlink,
	.statfs = op_statfs,
	.getxattr = op_getxattr,
	.listxattr = op_listxattr,
	.setxattr = op_setxattr,
	.removexattr = op_removexattr,
	.open = op_open,
	.create = op_create,
	.read = op_read,
	.write = op_write,
	.fsync = op_fsync,
	.fallocate = op_fallocate,
	.lseek = op_lseek,
	.copy_file_range = op_copy_file_range,
	.release = op_release,
	.opendir = op_opendir,
	.readdir = op_readdir,
	.readdirplus = op_readdirplus,
	.fsyncdir = op_fsyncdir,
	.releasedir = op_releasedir,
};

static void *create(const struct filesystem_options *options, GError **error)
{
	struct backing *backing = backing_new(options->backing_fd, error);
	if (!backing)
		return NULL;

	struct workdir *workdir = g_new0(struct workdir, 1);
	workdir->options = *options;
	workdir->backing = backing;
	workdir->nodes = backing_nodes(backing);
	workdir->parking = parking_new();
	workdir->callers = callers_new(options->engine, workdir->parking);
	workdir->slots =
		slots_new(&chart_slot_type, options->engine, workdir->parking);
	workdir->projection = projection_new(&workdir->options, backing,
					     workdir->slots, workdir->callers);
	workdir->overwrites = overwrites_new(workdir);
	workdir->git_locks = git_locks_new(&workdir->options);
	workdir->passthrough = kernel_passthrough_new();
	workdir->files = handles_new(RECORD_FILE, open_file_free);
	workdir->directories = handles_new(RECORD_DIRECTORY, open_dir_free);
	workdir->timeout = options->exclusive ? EXCLUSIVE_KERNEL_CACHE_S
					      : SHARED_KERNEL_CACHE_S;
	workdir->device = nodes_get(workdir->nodes, FUSE_ROOT_ID)->dev;
	workdir->can_prune = true;
	g_mutex_init(&workdir->copy_up_lock);
	return workdir;
}

static void prune(struct workdir *workdir)
{
	g_autofree uint64_t *ids = g_new(uint64_t, MAX_NODES);
	size_t count = nodes_surplus(workdir->nodes, MAX_NODES, ids, MAX_NODES);

	if (count > 0)
		workdir->can_prune = device_prune(
			fuse_session_fd(workdir->session), ids, count);
}

static void sweep(void *data)
{
	struct workdir *workdir = data;

	callers_sweep(workdir->callers);
	git_locks_sweep(workdir->git_locks);
	overwrites_sweep(workdir->overwrites);
	projection_sweep(workdir->projection);
	if (workdir->can_prune)
		prune(workdir);
}

static void restore(struct workdir *workdir)
{
	slots_restore(workdir->slots);
	backing_restore(workdir->backing, workdir->slots);
	open_files_restore(workdir);
	handles_restore(workdir->directories, open_dir_restore, workdir->nodes);
	overwrites_restore(workdir->overwrites);
	callers_restore(workdir->callers);
	projection_restore(workdir->projection);
	slots_end_restore(workdir->slots);
}

static void start(void *data, struct fuse_session *session)
{
	struct workdir *workdir = data;

	workdir->session = session;
	restore(workdir);
	workdir->timer = timer_start(sweep, workdir);
	engine_trim(workdir->options.engine);
}

static void stop(void *data)
{
	struct workdir *workdir = data;

	parking_close(workdir->parking);
	timer_stop(workdir->timer);
}

static void destroy(void *data)
{
	struct workdir *workdir = data;

	handles_free(workdir->files);
	handles_free(workdir->directories);
	kernel_passthrough_free(workdir->passthrough);
	git_locks_free(workdir->git_locks);
	overwrites_free(workdir->overwrites);
	backing_free(workdir->backing);
	projection_free(workdir->projection);
	slots_free(workdir->slots);
	callers_free(workdir->callers);
	parking_free(workdir->parking);
	g_mutex_clear(&workdir->copy_up_lock);
	g_free(workdir);
}

static unsigned parked(void *data)
{
	return parking_count(((struct workdir *)data)->parking);
}

const struct filesystem_type workdir_filesystem = {
	.name = "workdir",
	.operations = &operations,
	.create = create,
	.start = start,
	.stop = stop,
	.destroy = destroy,
	.parked = parked,
};
