/*
 * Hands the reads and writes of real files to the kernel, where it can take
 * them: with libfuse 3.17, Linux 6.9 and CAP_SYS_ADMIN. Safe from any thread.
 */
#pragma once

#include "fs/inode/node.h"

#include <fuse_lowlevel.h>

struct offload;

struct offload *offload_new(void);
void offload_free(struct offload *offload);

/* Until this is called during INIT, nothing is handed over. */
void offload_negotiate(struct offload *offload, struct fuse_conn_info *kernel);

/* Call these for each open file of a real node. May change *file. */
void offload_open(struct offload *offload, int connection,
		  const struct node *node, int fd, struct fuse_file_info *file);
void offload_release(struct offload *offload, int connection,
		     const struct node *node);
