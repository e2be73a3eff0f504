/*
 * Decides when callers that cannot be told apart see a projected chart.
 *
 * In a plain directory a chart is there from its first build until git cleans
 * the tree. A blind mount cannot tell "git clean" from other git commands, so
 * it hides a chart whenever git runs, and shows it again to the next build. The
 * exception is a build in progress, which would fail if its chart vanished.
 *
 * Once a chart is hidden nobody can be halfway through it. So its slot is told
 * that these callers have finished, and the next build may get a newer version.
 *
 * A path is an unpacked chart or a Helm chart's charts/, relative to the mount.
 * Every function is safe from any thread.
 */
#pragma once

#include "fs/fuse/caller.h"
#include "fs/fuse/filesystem.h"
#include "fs/fuse/slot.h"

struct blind_builds;

/* The arguments must outlast the result. */
struct blind_builds *blind_builds_new(const struct filesystem_options *mount,
				      struct slots *slots);
void blind_builds_free(struct blind_builds *builds);

/* Rebuilds a new table from its records. */
void blind_builds_restore(struct blind_builds *builds);

/* Whether there is nothing that the notes below could change. Takes no lock. */
bool blind_builds_is_empty(const struct blind_builds *builds);

/*
 * A build is going to load path once; or else alias, unless that is NULL.
 * starter numbers the reading of the manifest that showed this, or is 0.
 */
void blind_builds_start(struct blind_builds *builds, const char *path,
			const char *alias, uint64_t starter);

/* That reading was for editing the manifest, and will load nothing. */
void blind_builds_cancel(struct blind_builds *builds, uint64_t starter);

/*
 * Someone opens the last file but one of path, or the last. Both in turn end a
 * build. The last alone does not, as kustomize reads values.yaml before helm.
 */
void blind_builds_near_end(struct blind_builds *builds, const char *path);
void blind_builds_end(struct blind_builds *builds, const char *path);

/* git is running in the work tree at root. */
void blind_builds_note_git(struct blind_builds *builds, const char *root);

/* directory has been deleted, which also ends the builds in it. */
void blind_builds_remove(struct blind_builds *builds, const char *directory);

/* Whether a build has wanted a path at or below this one since git last ran. */
bool blind_builds_want(struct blind_builds *builds, const char *path);

/*
 * Whether caller may see path. It needs no build outside a git work tree. Nor
 * does a caller with a pid, even an unidentified one: git is known by its name
 * then, and the rest of its build may have gone by unnoted.
 */
bool blind_builds_allow(struct blind_builds *builds,
			const struct caller *caller, const char *path);

/* Forgets what has expired. */
void blind_builds_sweep(struct blind_builds *builds);
