/*
 * YAML values as Helm sees them. It reads YAML by way of JSON into Go
 * structures, and hashes what Go writes back, so every byte has to match.
 */
#pragma once

#include "fetch/worker/formats/yaml_tree.h"

/* A scalar as a string field receives it: an unquoted 1.20 is "1.2". */
char *go_json_text(const struct value *scalar);

/* Appends text in quotes, escaped as Go's encoding/json does. */
void go_json_append_string(GString *json, const char *text);

/* Appends any value, compactly and with sorted keys. */
void go_json_append_value(GString *json, const struct value *value);

/* The same, but each scalar becomes the string that text_of() returns. */
void go_json_append_strings(GString *json, const struct value *value,
			    char *(*text_of)(const struct value *scalar));
