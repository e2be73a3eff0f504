/*
 * Recognises a hard refresh in the stand-in. Argo CD does not announce one, but
 * has little other reason to repeat a command that downloads charts.
 */
#pragma once

#include "cli/helm/args.h"
#include "fetch/client/engine.h"
#include "fetch/client/worktree.h"

/*
 * Each notes in the cache that Argo CD has run this command, and returns the
 * not_before for its requests: now if it has run it before, and otherwise 0.
 * For any other caller they return 0.
 */
int64_t hard_refresh_note_pull(struct engine *engine,
			       const struct request *request);
int64_t hard_refresh_note_build(struct engine *engine,
				const struct worktree *tree, const char *chart);

/*
 * The same for any other command, where the environment names a render. It also
 * returns now for a command whose purpose is to ask the origin, such as "repo
 * update", unless it comes from Argo CD or helmfile, which run it for every
 * render.
 */
int64_t hard_refresh_note_command(struct engine *engine,
				  const struct helm_args *args);
