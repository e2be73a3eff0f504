/* The filesystem for the catalog: a read-only tree whose paths name charts. */
#pragma once

#include "fs/fuse/filesystem.h"

extern const struct filesystem_type catalog_filesystem;
