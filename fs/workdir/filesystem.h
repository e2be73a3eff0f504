/* The filesystem for a work directory: its real files, with charts projected
 * among them. */
#pragma once

#include "fs/fuse/filesystem.h"

extern const struct filesystem_type workdir_filesystem;
