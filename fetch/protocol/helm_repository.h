/* An entry of Helm's repositories.yaml, as "helm repo add" makes it. */
#pragma once

#include "base/request.h"

#define HELM_REPOSITORY_TYPE "(ayayayayayayaybb)"

/* Every string is owned. Those of login are NULL where the file has "". */
struct helm_repository {
	char *name;
	char *url;
	struct login login; /* with paths as they were typed */
};

/* Copies its arguments. */
struct helm_repository *helm_repository_new(const char *name, const char *url,
					    const struct login *login);
void helm_repository_free(struct helm_repository *repository);

/* An empty array that frees its struct helm_repository *. */
GPtrArray *helm_repository_list_new(void);

/* The first in list with this name, as in Helm; or NULL. */
struct helm_repository *helm_repository_find(const GPtrArray *list,
					     const char *name);

bool helm_repository_equal(const struct helm_repository *a,
			   const struct helm_repository *b);

/* Returns a floating HELM_REPOSITORY_TYPE, secrets included. */
GVariant *helm_repository_to_variant(const struct helm_repository *repository);
struct helm_repository *helm_repository_from_variant(GVariant *value);

typedef struct helm_repository helm_repository_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(helm_repository_t, helm_repository_free)
