/* Helm's own files: its list of repositories, and its cache of their indexes.
 */
#pragma once

#include "cli/helm/args.h"
#include "fetch/client/helm_call.h"

/* Where helm would look, going by its flags and variables. */
char *helm_home_repositories_path(const struct helm_args *args);
char *helm_home_registry_path(const struct helm_args *args);
char *helm_home_index_path(const struct helm_args *args, const char *name);

/* The bytes of repositories.yaml, which are none if it is missing. */
GBytes *helm_home_read(const struct helm_args *args, GError **error);

/*
 * Each struct helm_repository * in that file. Fails if the config forbids
 * reading the user's own files.
 */
GPtrArray *helm_home_list(struct engine *engine, const struct helm_args *args,
			  GError **error);

/* The name under which helm caches the index of a URL that was not added. */
char *helm_home_unmanaged_name(const char *url);

/*
 * Writes the index of each struct helm_repository * to helm's cache. Returns
 * for each a GError *, or NULL if it succeeded. not_before is as in a request.
 * are_new says that what helm has cached under their names may be another
 * repository's.
 */
GPtrArray *helm_home_update(struct engine *engine, const struct helm_args *args,
			    const GPtrArray *repositories, bool are_new,
			    int64_t not_before);

/* Fails with the first of the errors that helm_home_update() returned. */
bool helm_home_check_update(const GPtrArray *errors, GError **error);

/*
 * Fetches the chart that helm would choose from the index that it has cached
 * under name, and makes the request ask for exactly that version. If the index
 * has no such version, the origin's decides; a pin needs no index at all, and a
 * locked chart reads none.
 * for_project may be NULL.
 */
struct chart *helm_home_fetch(struct engine *engine,
			      const struct helm_args *args, const char *name,
			      struct request *request, bool *for_project,
			      GError **error);
