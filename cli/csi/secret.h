/*
 * Turns a volume's Secret into the files that a mount reads credentials from.
 * A Secret holds values only: it can name no file, and no program to run.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

struct secret;

/* Starts empty. */
struct secret *secret_new(void);
void secret_free(struct secret *secret);

/*
 * Add each key, and then finish. Both set CHARTFS_ERROR_INVALID, with a message
 * that quotes no value.
 */
bool secret_add(struct secret *secret, const char *key, const char *value,
		GError **error);
bool secret_finish(struct secret *secret, GError **error);

/*
 * Replaces the directory at path in one step, unless it has these contents.
 * Only root and the group can read it.
 */
bool secret_store(const struct secret *secret, const char *path, gid_t group,
		  GError **error);

/* The [credentials] section for such a directory, whatever it will hold. */
char *secret_describe(const char *path);

typedef struct secret secret_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(secret_t, secret_free)
