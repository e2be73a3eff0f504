/*
 * Hands the reads and writes of real files to the kernel, where it can take
 * them: with libfuse 3.17, Linux 6.9 and CAP_SYS_ADMIN. Safe from any thread.
 */
#pragma once

#include "fs/inode/node.h"

#include <fuse_lowlevel.h>

struct kernel_passthrough;

struct kernel_passthrough *kernel_passthrough_new(void);
void kernel_passthrough_free(struct kernel_passthrough *passthrough);

/* Until this is called during INIT, nothing is handed over. */
void kernel_passthrough_negotiate(struct kernel_passthrough *passthrough,
				  struct fuse_conn_info *kernel);

/*
 * Call these for each open file of a real node. The first may change *file. It
 * returns the id to give the second in its place after a restart.
 */
int kernel_passthrough_open(struct kernel_passthrough *passthrough,
			    int connection, const struct node *node, int fd,
			    struct fuse_file_info *file);
void kernel_passthrough_restore(struct kernel_passthrough *passthrough,
				const struct node *node, int id);
void kernel_passthrough_release(struct kernel_passthrough *passthrough,
				int connection, const struct node *node);
