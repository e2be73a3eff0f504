/*
 * A remote base is a directory of a git repository that a manifest names by
 * URL: an entry of a kustomization, or a chart in a Flux GitRepository.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct remote_base {
	char *file; /* the manifest that names it, or NULL */
	unsigned line;
	char *remote; /* as it is given to git; may hold userinfo */
	char *ref;    /* "HEAD" unless given; NULL if remote is a file's URL */
	char *path;   /* in the repository, as written; "" for its root */
	bool submodules;
	/* Nothing in the URL says git, so kustomize may find a file there. */
	bool may_be_file;
};

/* Copies its arguments. */
struct remote_base *remote_base_new(const char *remote, const char *ref,
				    const char *path);

/*
 * Splits an entry of a kustomization as kustomize 5 does. Returns NULL if
 * kustomize would neither clone it nor download it.
 */
struct remote_base *remote_base_parse(const char *text);
void remote_base_free(struct remote_base *base);

typedef struct remote_base remote_base_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(remote_base_t, remote_base_free)
