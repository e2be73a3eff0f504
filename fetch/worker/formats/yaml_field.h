/* Writes the lines of a YAML map, quoted as Helm's own files are. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/*
 * Appends key, which includes its indentation and ": ", then value as a string,
 * and a line end. NULL counts as "". Fails if value is not UTF-8.
 */
bool yaml_field_append(GString *out, const char *key, const char *value,
		       GError **error);
