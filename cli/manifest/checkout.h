/*
 * Brings a revision of a git repository into the cache, as kustomize's git
 * would ask git-remote-chartfs for it, and writes out its files for a scan.
 */
#pragma once

#include "fetch/client/engine.h"
#include "fetch/protocol/remote_base.h"

struct checkout {
	const struct remote_base *base; /* the first that needed it */
	char *path;			/* its work tree */

	/* The rest is set by checkout_run(). */
	GError *error;
	char *commit;
	bool downloaded;   /* some objects came from an origin */
	bool uses_cache;   /* an insteadOf rule sends its builds to the cache */
	bool needs_direct; /* git's settings keep it from being cached */
	GPtrArray
		*mirrors; /* the paths of its git mirror, and its submodules' */
	GArray *leases;
};

/* path must not exist yet, and nor must any name that starts with it. */
struct checkout *checkout_new(const struct remote_base *base, const char *path);
void checkout_free(struct checkout *checkout);

/* Blocks on the network. Several may run at once, on different threads. */
void checkout_run(struct checkout *checkout, struct engine *engine);
