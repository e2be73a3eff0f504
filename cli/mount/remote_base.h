/* Reads an entry of a kustomization that names a directory in git. */
#pragma once

#include <glib.h>

struct remote_base {
	char *remote; /* as kustomize gives it to git; may hold userinfo */
	char *ref;    /* "HEAD" unless given */
};

/*
 * Splits text as kustomize 5 does. Returns NULL if kustomize would not clone
 * it, or if it looks like the URL of one file, which kustomize downloads
 * itself.
 */
struct remote_base *remote_base_parse(const char *text);
void remote_base_free(struct remote_base *base);

typedef struct remote_base remote_base_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(remote_base_t, remote_base_free)
