/*
 * The work directory's answers to the kernel, as struct fuse_lowlevel_ops
 * describes them. Each is named after the file that holds it.
 */
#pragma once

#include <fuse_lowlevel.h>

void entries_lookup(fuse_req_t req, fuse_ino_t parent, const char *name);
void entries_forget(fuse_req_t req, fuse_ino_t id, uint64_t lookups);
void entries_forget_multi(fuse_req_t req, size_t count,
			  struct fuse_forget_data *forgets);
void entries_mknod(fuse_req_t req, fuse_ino_t parent, const char *name,
		   mode_t mode, dev_t device);
void entries_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name,
		   mode_t mode);
void entries_symlink(fuse_req_t req, const char *target, fuse_ino_t parent,
		     const char *name);
void entries_link(fuse_req_t req, fuse_ino_t id, fuse_ino_t parent,
		  const char *name);
void entries_unlink(fuse_req_t req, fuse_ino_t parent, const char *name);
void entries_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name);
void entries_rename(fuse_req_t req, fuse_ino_t parent, const char *name,
		    fuse_ino_t new_parent, const char *new_name,
		    unsigned flags);

void attributes_get(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file);
void attributes_set(fuse_req_t req, fuse_ino_t id, struct stat *wanted,
		    int which, struct fuse_file_info *file);
void attributes_readlink(fuse_req_t req, fuse_ino_t id);
void attributes_statfs(fuse_req_t req, fuse_ino_t id);
void attributes_getxattr(fuse_req_t req, fuse_ino_t id, const char *name,
			 size_t size);
void attributes_listxattr(fuse_req_t req, fuse_ino_t id, size_t size);
void attributes_setxattr(fuse_req_t req, fuse_ino_t id, const char *name,
			 const char *value, size_t size, int flags);
void attributes_removexattr(fuse_req_t req, fuse_ino_t id, const char *name);

void contents_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file);
void contents_create(fuse_req_t req, fuse_ino_t parent, const char *name,
		     mode_t mode, struct fuse_file_info *file);
void contents_read(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
		   struct fuse_file_info *file);
void contents_write(fuse_req_t req, fuse_ino_t id, const char *data,
		    size_t size, off_t offset, struct fuse_file_info *file);
void contents_fsync(fuse_req_t req, fuse_ino_t id, int data_only,
		    struct fuse_file_info *file);
void contents_fallocate(fuse_req_t req, fuse_ino_t id, int mode, off_t offset,
			off_t length, struct fuse_file_info *file);
void contents_lseek(fuse_req_t req, fuse_ino_t id, off_t offset, int whence,
		    struct fuse_file_info *file);
void contents_copy(fuse_req_t req, fuse_ino_t from_id, off_t from_offset,
		   struct fuse_file_info *from, fuse_ino_t to_id,
		   off_t to_offset, struct fuse_file_info *to, size_t size,
		   int flags);
void contents_release(fuse_req_t req, fuse_ino_t id,
		      struct fuse_file_info *file);

/* The descriptor of an open real file, or -1. file may be NULL. */
int contents_fd(fuse_req_t req, const struct fuse_file_info *file);
void contents_free(void *data);

void directories_open(fuse_req_t req, fuse_ino_t id,
		      struct fuse_file_info *file);
void directories_read(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
		      struct fuse_file_info *file);
void directories_read_plus(fuse_req_t req, fuse_ino_t id, size_t size,
			   off_t offset, struct fuse_file_info *file);
void directories_fsync(fuse_req_t req, fuse_ino_t id, int data_only,
		       struct fuse_file_info *file);
void directories_release(fuse_req_t req, fuse_ino_t id,
			 struct fuse_file_info *file);
void directories_free(void *data);
