/* A directory's entries, fixed when it is opened. */
#pragma once

#include <fuse_lowlevel.h>
#include <glib.h>
#include <stdbool.h>

/* Set in the inode number of every projection, and of no real file. */
#define PROJECTED_INODE_BIT (UINT64_C(1) << 63)

/* The inode number of a projected name, with the content's generation or 0. */
ino_t projected_inode(uint64_t parent, const char *name, uint64_t generation);

struct dirents;

/* Starts with "." and "..". */
struct dirents *dirents_new(ino_t self);
void dirents_free(struct dirents *dirents);

/* Does nothing if the name is there already. */
void dirents_add(struct dirents *dirents, const char *name, mode_t mode,
		 ino_t inode);
void dirents_add_all(struct dirents *dirents, const struct dirents *others);

#define DIRENTS_TYPE "a(ayut)"

/* For a record. The first returns a floating DIRENTS_TYPE. */
GVariant *dirents_to_variant(const struct dirents *dirents);
struct dirents *dirents_from_variant(GVariant *value);

/* Whether there is nothing but the dots. */
bool dirents_is_empty(const struct dirents *dirents);

/* Answers a READDIR, or a READDIRPLUS, though with no attributes. */
void dirents_reply(const struct dirents *dirents, fuse_req_t req, size_t size,
		   off_t offset, bool plus);

typedef struct dirents dirents_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(dirents_t, dirents_free)
