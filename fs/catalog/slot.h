/*
 * The slots of the catalog. One holds the chart or git revision that its path
 * names. Its subject is a struct catalog_path, and its content's data is a
 * struct file_tree.
 */
#pragma once

#include "fs/catalog/path.h"
#include "fs/catalog/tree.h"
#include "fs/fuse/slot.h"

extern const struct slot_type catalog_slot_type;
