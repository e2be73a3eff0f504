/*
 * Copying up, as in overlayfs: a projection becomes ordinary files in the
 * backing, and keeps its nodes. Failure is false with errno set.
 */
#pragma once

#include "fs/workdir/workdir.h"

/* Makes a directory fit to create in. One inside a chart gives EROFS. */
bool copy_up_parent(struct workdir *workdir, struct node *directory);

/* Writes out the whole chart that a directory is part of, atomically. */
bool copy_up_chart(struct workdir *workdir, struct node *directory);
