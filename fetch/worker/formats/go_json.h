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
