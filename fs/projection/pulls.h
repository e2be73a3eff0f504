/*
 * Keeps a chart from appearing where kustomize has fallen back to "helm pull".
 *
 * kustomize looks for a chart once, and runs helm if it is missing, whatever
 * the reason. helm touches the path only after its download, and fails if a
 * chart is there by then. So a pull counts as begun when a build is told that
 * the path is missing. It ends when that process exits, when the chart that it
 * has unpacked is deleted, or after PULL_TIMEOUT.
 *
 * A pull hides the chart only from its own Argo CD project, which is "" if
 * unknown. Another project may have a credential that the pull lacks, and must
 * not lose its chart to that failure.
 *
 * Paths are relative to the mount. Process 0 stands for all that cannot be told
 * apart. Every function is safe from any thread, and none blocks.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct pulls;

struct pulls *pulls_new(void);
void pulls_free(struct pulls *pulls);

/* Rebuilds a new table from its records. */
void pulls_restore(struct pulls *pulls);

/*
 * Has the missing names of a process that builds a kustomization watched: until
 * it exits, or for process 0 during BUILD_DURATION.
 */
void pulls_watch(struct pulls *pulls, pid_t process);
bool pulls_watches(struct pulls *pulls, pid_t process);

/* Whether no process is watched. Takes no lock. */
bool pulls_watches_none(const struct pulls *pulls);

/*
 * process may now pull a chart at or below path. If it may already, the time is
 * not extended: builds whose pulls keep failing must get the cached chart back.
 */
void pulls_begin(struct pulls *pulls, pid_t process, const char *project,
		 const char *path);

/* Whether a pull may yet unpack the chart that directory declares at path. */
bool pulls_may_write(struct pulls *pulls, const char *project,
		     const char *directory, const char *path);

/* The directory at path has been deleted. */
void pulls_note_removal(struct pulls *pulls, const char *path);

/* Forgets what has ended. */
void pulls_sweep(struct pulls *pulls);
