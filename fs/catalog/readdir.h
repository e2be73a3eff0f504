/* What the catalog lists: the charts and revisions that are cached. */
#pragma once

#include "fetch/client/engine.h"
#include "fs/fuse/dirents.h"

/* The inode number of a path of the catalog, with its generation or 0. */
ino_t catalog_inode(const char *path, uint64_t generation);

/*
 * The entries of a directory on the way to charts and revisions. Blocks briefly
 * for the worker, and causes no request.
 */
struct dirents *catalog_readdir(struct engine *engine, const char *directory,
				GError **error);
