/* What the driver was started with. Nothing here changes while it runs. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define DRIVER_NAME "chartfs"

/* It owns every member. Paths are absolute. */
struct driver_settings {
	char *node;
	char *kubelet_dir; /* as kubelet spells it */
	char *pods_dir;	   /* with no symbolic link, like the next two */
	char *state_dir;
	char *cache;
	char *program;	 /* this executable */
	uid_t first_uid; /* of the workers' users */

	char *config; /* the text that every mount's config starts with */
	uint64_t default_quota;
	GHashTable *quotas; /* uint64_t *, by the name of a listed namespace */
};

/* Sets config and default_quota. Refuses what namespaces must not share. */
bool settings_load_config(struct driver_settings *settings, const char *path,
			  GError **error);

/* Sets quotas from a list such as "argocd,ci=20G". Follows the config. */
bool settings_parse_namespaces(struct driver_settings *settings,
			       const char *list, GError **error);

void settings_clear(struct driver_settings *settings);

bool settings_lists(const struct driver_settings *settings,
		    const char *namespace);
uint64_t settings_quota(const struct driver_settings *settings,
			const char *namespace);

/* Whether text could name a pod, and whether a namespace or a volume. */
bool is_dns_name(const char *text);
bool is_dns_label(const char *text);

typedef struct driver_settings driver_settings_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(driver_settings_t, settings_clear)
