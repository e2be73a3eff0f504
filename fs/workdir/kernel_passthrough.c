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
	int id; /* of the kernel's backing file; 0 if we do the I/O */
	unsigned files;
};

struct kernel_passthrough {
	bool negotiated;

	GMutex lock;	    /* guards the rest */
	GHashTable *routes; /* by node */
	bool refused;
};

struct kernel_passthrough *kernel_passthrough_new(void)
{
	struct kernel_passthrough *passthrough =
		g_new0(struct kernel_passthrough, 1);

	g_mutex_init(&passthrough->lock);
	passthrough->routes = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	return passthrough;
}

void kernel_passthrough_free(struct kernel_passthrough *passthrough)
{
	g_hash_table_unref(passthrough->routes);
	g_mutex_clear(&passthrough->lock);
	g_free(passthrough);
}

#ifdef HAVE_FUSE_PASSTHROUGH

void kernel_passthrough_negotiate(struct kernel_passthrough *passthrough,
				  struct fuse_conn_info *kernel)
{
	passthrough->negotiated = kernel->capable & FUSE_CAP_PASSTHROUGH;
	if (passthrough->negotiated)
		kernel->want |= FUSE_CAP_PASSTHROUGH;
}

static void divert(struct fuse_file_info *file, int id)
{
	file->backing_id = id;
	file->keep_cache = false;
}

#else

void kernel_passthrough_negotiate(struct kernel_passthrough *passthrough
					  G_GNUC_UNUSED,
				  struct fuse_conn_info *kernel G_GNUC_UNUSED)
{
}

static void divert(struct fuse_file_info *file G_GNUC_UNUSED,
		   int id G_GNUC_UNUSED)
{
}

#endif

static int register_locked(struct kernel_passthrough *passthrough,
			   int connection, int fd)
{
	struct backing_map map = { .fd = fd };
	int id = passthrough->refused ? 0
				      : ioctl(connection, BACKING_OPEN, &map);

	passthrough->refused |= id < 0 && errno == EPERM;
	return MAX(id, 0);
}

/* A node that was projected may still have files open from that time. */
static bool has_route(const struct kernel_passthrough *passthrough,
		      const struct node *node)
{
	return passthrough->negotiated && !node->projected;
}

/* Counts one more file of the node. */
static struct route *join_locked(struct kernel_passthrough *passthrough,
				 const struct node *node)
{
	struct route *route = g_hash_table_lookup(passthrough->routes, node);

	if (!route) {
		route = g_new0(struct route, 1);
		g_hash_table_insert(passthrough->routes, (void *)node, route);
	}
	route->files++;
	return route;
}

int kernel_passthrough_open(struct kernel_passthrough *passthrough,
			    int connection, const struct node *node, int fd,
			    struct fuse_file_info *file)
{
	if (!has_route(passthrough, node))
		return 0;

	guard(&passthrough->lock);
	struct route *route = join_locked(passthrough, node);
	if (route->files == 1)
		route->id = register_locked(passthrough, connection, fd);
	if (route->id)
		divert(file, route->id);
	return route->id;
}

void kernel_passthrough_restore(struct kernel_passthrough *passthrough,
				const struct node *node, int id)
{
	guard(&passthrough->lock);
	if (has_route(passthrough, node))
		join_locked(passthrough, node)->id = id;
}

void kernel_passthrough_release(struct kernel_passthrough *passthrough,
				int connection, const struct node *node)
{
	if (!has_route(passthrough, node))
		return;

	guard(&passthrough->lock);
	struct route *route = g_hash_table_lookup(passthrough->routes, node);
	if (--route->files > 0)
		return;
	if (route->id)
		ioctl(connection, BACKING_CLOSE, &route->id);
	g_hash_table_remove(passthrough->routes, node);
}
