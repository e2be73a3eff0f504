/*
 * Finds the build that a running tool belongs to. A build is one run of helm,
 * or of kustomize together with the helm processes that it starts.
 */
#pragma once

#include "base/digest.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Plain data. All of it is the tool's own word. */
struct build_facts {
	pid_t process; /* the build's topmost; 0 if the caller is in no build */
	int64_t seen;  /* when these facts were read, by g_get_real_time() */

	bool is_render;	      /* Argo CD has started it, for an application */
	bool names_commit;    /* render covers the commit too */
	struct digest render; /* equal for each render of that application */
};

/* Blocks as procfs_read_list() does. Returns false if it cannot read. */
bool build_facts_read(pid_t process, struct build_facts *out);
