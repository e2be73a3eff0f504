/* Cleans up a git mirror's pack files. Hold its single-flight lock. */
#pragma once

#include "fetch/worker/git/libgit2.h"

/* Deletes what killed fetches left in the repository at path. */
void git_pack_sweep(const char *path);

/*
 * Each fetch adds a pack, and each pack slows every lookup. Once there are
 * many small ones, makes them one. No object is dropped, so a commit outlives
 * a force push. On failure the packs stay as they were.
 */
void git_pack_combine(git_repository *repository);
