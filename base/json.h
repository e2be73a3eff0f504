/* Helpers for JSON, which follow Go where registries and Docker expect it. */
#pragma once

#include <glib.h>
#include <jansson.h>

/*
 * Parses an object. Sets CHARTFS_ERROR_CORRUPT, with a message that starts with
 * name and quotes none of the text, which may hold secrets.
 */
json_t *json_read_object(const char *name, GBytes *bytes, GError **error);

/* Ignores the key's case, as Go does. NULL if object is not one or lacks it. */
json_t *json_member(json_t *object, const char *key);

/* The string under key, or NULL if it is missing, empty or no string. */
const char *json_member_text(json_t *object, const char *key);

/* Compact, with sorted keys, so that equal values give equal bytes. */
GBytes *json_write(const json_t *value);

/* A JSON string of any bytes, made valid UTF-8; null for NULL. */
json_t *json_from_text(const char *text);
