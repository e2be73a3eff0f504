/*
 * The work directory's FUSE handlers, as struct fuse_lowlevel_ops describes
 * them. The groups are in ops_name.c, ops_attr.c, ops_file.c and ops_dir.c.
 */
#pragma once

#include "fs/state/record.h"

#include <fuse_lowlevel.h>

void op_lookup(fuse_req_t req, fuse_ino_t parent, const char *name);
void op_forget(fuse_req_t req, fuse_ino_t id, uint64_t lookups);
void op_forget_multi(fuse_req_t req, size_t count,
		     struct fuse_forget_data *forgets);
void op_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
	      dev_t device);
void op_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode);
void op_symlink(fuse_req_t req, const char *target, fuse_ino_t parent,
		const char *name);
void op_link(fuse_req_t req, fuse_ino_t id, fuse_ino_t parent,
	     const char *name);
void op_unlink(fuse_req_t req, fuse_ino_t parent, const char *name);
void op_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name);
void op_rename(fuse_req_t req, fuse_ino_t parent, const char *name,
	       fuse_ino_t new_parent, const char *new_name, unsigned flags);

void op_getattr(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file);
void op_setattr(fuse_req_t req, fuse_ino_t id, struct stat *wanted, int which,
		struct fuse_file_info *file);
void op_readlink(fuse_req_t req, fuse_ino_t id);
void op_statfs(fuse_req_t req, fuse_ino_t id);
void op_getxattr(fuse_req_t req, fuse_ino_t id, const char *name, size_t size);
void op_listxattr(fuse_req_t req, fuse_ino_t id, size_t size);
void op_setxattr(fuse_req_t req, fuse_ino_t id, const char *name,
		 const char *value, size_t size, int flags);
void op_removexattr(fuse_req_t req, fuse_ino_t id, const char *name);

void op_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file);
void op_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
	       struct fuse_file_info *file);
void op_read(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
	     struct fuse_file_info *file);
void op_write(fuse_req_t req, fuse_ino_t id, const char *data, size_t size,
	      off_t offset, struct fuse_file_info *file);
void op_fsync(fuse_req_t req, fuse_ino_t id, int data_only,
	      struct fuse_file_info *file);
void op_fallocate(fuse_req_t req, fuse_ino_t id, int mode, off_t offset,
		  off_t length, struct fuse_file_info *file);
void op_lseek(fuse_req_t req, fuse_ino_t id, off_t offset, int whence,
	      struct fuse_file_info *file);
void op_copy_file_range(fuse_req_t req, fuse_ino_t from_id, off_t from_offset,
			struct fuse_file_info *from, fuse_ino_t to_id,
			off_t to_offset, struct fuse_file_info *to, size_t size,
			int flags);
void op_release(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file);

/* The descriptor of an open real file, or -1. file may be NULL. */
int open_file_fd(fuse_req_t req, const struct fuse_file_info *file);

void op_opendir(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file);
void op_readdir(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
		struct fuse_file_info *file);
void op_readdirplus(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
		    struct fuse_file_info *file);
void op_fsyncdir(fuse_req_t req, fuse_ino_t id, int data_only,
		 struct fuse_file_info *file);
void op_releasedir(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file);

/* For handles_new() and handles_restore(). */
void open_dir_free(void *data);
void *open_dir_restore(struct record *record, void *nodes);
