/* Reads which credential helper a Docker or Helm registry config names. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* docker-credential-NAME, as one config file names it for one registry. */
struct docker_helper {
	char *config; /* the file's path */
	char *name;
	char *server; /* the registry, as the helper is given it */
};

struct docker_helper *docker_helper_new(const char *config, const char *name,
					const char *server);
void docker_helper_free(struct docker_helper *helper);

/* Whether the file names, at this moment, that helper for that registry. */
bool docker_config_names(const struct docker_helper *helper);

/* Whether the file at path can be read, and names a helper for any registry. */
bool docker_config_names_any(const char *path);

typedef struct docker_helper docker_helper_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(docker_helper_t, docker_helper_free)
