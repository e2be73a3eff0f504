/*
 * A file of one small JSON object, which many processes update. It is rewritten
 * in place under flock(). That needs no new disk block and no sync, and one
 * small write cannot be cut short by a kill.
 */
#pragma once

#include "base/json.h"

#include <stdbool.h>
#include <stdint.h>

/* A larger file counts as damaged. */
#define JSON_FILE_MAX_SIZE 4096

/* Creates nothing. A file that is missing gives an empty object. */
json_t *json_file_read(const char *path, GError **error);

/* Gets an empty object if the file is missing or damaged. */
typedef void json_file_editor(json_t *object, const void *data);

bool json_file_update(const char *path, json_file_editor *edit,
		      const void *data, GError **error);

/* A member that counts something. One that is missing counts as 0. */
uint64_t json_count(const json_t *object, const char *name);
void json_count_set(json_t *object, const char *name, uint64_t count);
