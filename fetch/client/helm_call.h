/* Asks the worker to read and write Helm's YAML files for the stand-in. */
#pragma once

#include "fetch/client/engine.h"
#include "fetch/protocol/helm_repository.h"

/*
 * The repositories that the user has given to "helm repo add": name, URL, name,
 * URL and so on. Blocks briefly.
 */
char **helm_call_list_repositories(struct engine *engine, GError **error);

/* A chart's files. Those that do not exist are NULL. */
struct lock_inputs {
	GBytes *chart_yaml;
	GBytes *requirements;
	GBytes *lock;
};

/*
 * The lock that helm would write for a chart whose dependencies came out as
 * versions, in their order; or "" if helm would leave the lock that is there.
 * Sets *file_name to a static string. Blocks briefly.
 */
char *helm_call_compose_lock(struct engine *engine,
			     const struct lock_inputs *files,
			     const char *const *versions,
			     const char **file_name, GError **error);

/* Each struct helm_repository * in a repositories.yaml. Blocks briefly. */
GPtrArray *helm_call_read_entries(struct engine *engine, GBytes *file,
				  GError **error);

/* The text of that file after a "helm repo add". Blocks briefly. */
char *helm_call_add_entry(struct engine *engine, GBytes *file,
			  const struct helm_repository *entry, GError **error);

/* A repository's index.yaml. Either error is set, or the rest is. */
struct fetched_index {
	int fd;
	char **names; /* of its charts */
	/* 0, or in an outage the time when the origin last confirmed it. */
	int64_t stale_since;
	GError *error;
};

/*
 * Fetches the index of each request's repository, all at once, and returns a
 * struct fetched_index for each. Blocks, until the deadline at most.
 */
GArray *helm_call_fetch_indexes(struct engine *engine,
				const GPtrArray *requests);

/* The entry of an index that helm would download. */
struct helm_choice {
	char *version;
	char *digest;	    /* of its archive; "" if the index gives none */
	bool cache_differs; /* another archive is cached for that version */
};

void helm_choice_clear(struct helm_choice *choice);

typedef struct helm_choice helm_choice_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(helm_choice_t, helm_choice_clear)

/*
 * Chooses from the index.yaml at path. Sets CHARTFS_ERROR_NOT_FOUND if no
 * version matches. Blocks briefly.
 */
bool helm_call_select(struct engine *engine, const char *path,
		      const struct request *request, struct helm_choice *out,
		      GError **error);

/*
 * Whether the request's repository, "oci://host", accepts its login. An earlier
 * success counts within index-ttl if it came after not_before, and at any age
 * while the registry is down. Blocks, until the deadline at most.
 */
bool helm_call_log_in(struct engine *engine, const struct request *request,
		      GError **error);
