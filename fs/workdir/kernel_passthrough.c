#include "fs/workdir/kernel_passthrough.h"

#include "base/guard.h"

#include <errno.h>
#include <sys/ioctl.h>

/* The kernel's interface. libfuse's wrappers log, and need a live request. */
struct backing_map {
	int32_t fd;
	uint32_t flags;
	uint64_t padding;
};

#define BACKING_OPEN _IOW(229, 1, struct backing_map)
#define BACKING_CLOSE _IOW(229, 2, uint32_t)

/* The kernel wants all open files of a node to go the same way. */
struct route {
	int id; /* of the kernel's backing file; 0 for through us */
	unsigned files;
};

struct offload {
	bool negotiated;

	GMutex lock;	    /* guards the rest */
	GHashTable *routes; /* by node */
	bool refused;
};

struct offload *offload_new(void)
{
	struct offload *offload = g_new0(struct offload, 1);

	g_mutex_init(&offload->lock);
	offload->routes = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	return offload;
}

void offload_free(struct offload *offload)
{
	g_hash_table_unref(offload->routes);
	g_mutex_clear(&offload->lock);
	g_free(offload);
}

#ifdef HAVE_FUSE_PASSTHROUGH

void offload_negotiate(struct offload *offload, struct fuse_conn_info *kernel)
{
	offload->negotiated = kernel->capable & FUSE_CAP_PASSTHROUGH;
	if (offload->negotiated)
		kernel->want |= FUSE_CAP_PASSTHROUGH;
}

static void divert(struct fuse_file_info *file, int id)
{
	file->backing_id = id;
	file->keep_cache = false;
}

#else

void offload_negotiate(struct offload *offload G_GNUC_UNUSED,
		       struct fuse_conn_info *kernel G_GNUC_UNUSED)
{
}

static void divert(struct fuse_file_info *file G_GNUC_UNUSED,
		   int id G_GNUC_UNUSED)
{
}

#endif

static int register_locked(struct offload *offload, int connection, int fd)
{
	struct backing_map map = { .fd = fd };
	int id = offload->refused ? 0 : ioctl(connection, BACKING_OPEN, &map);

	offload->refused |= id < 0 && errno == EPERM;
	return MAX(id, 0);
}

void offload_open(struct offload *offload, int connection,
		  const struct node *node, int fd, struct fuse_file_info *file)
{
	/* A node that was projected may still have files from then. */
	if (!offload->negotiated || node->phantom)
		return;

	guard(&offload->lock);
	struct route *route = g_hash_table_lookup(offload->routes, node);
	if (!route) {
		route = g_new0(struct route, 1);
		route->id = register_locked(offload, connection, fd);
		g_hash_table_insert(offload->routes, (void *)node, route);
	}
	route->files++;
	if (route->id)
		divert(file, route->id);
}

void offload_release(struct offload *offload, int connection,
		     const struct node *node)
{
	if (!offload->negotiated || node->phantom)
		return;

	guard(&offload->lock);
	struct route *route = g_hash_table_lookup(offload->routes, node);
	if (--route->files > 0)
		return;
	if (route->id)
		ioctl(connection, BACKING_CLOSE, &route->id);
	g_hash_table_remove(offload->routes, node);
}
