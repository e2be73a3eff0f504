/* Finds the sources that "chartfs doctor --online" is to try. */
#pragma once

#include "cli/git/user.h"
#include "cli/mount/findings.h"

/* A source, with the first thing that the manifests ask of it. */
struct online_source {
	char *name; /* safe to show */
	/* For a remote base, it has no name, and the ref as its version. */
	struct request *request;
	struct git_user *user; /* for a remote base; else NULL */
};

/*
 * Returns each struct online_source * that the operands declare, once. Reports
 * what cannot be read or cannot be tried. Makes no request.
 */
GPtrArray *online_sources_find(struct report *report, struct engine *engine);
