/* A small tree for the YAML (or JSON) files that people write. */
#pragma once

#include "core/limits.h"

#include <glib.h>
#include <stdbool.h>

enum value_kind {
	VALUE_NULL,
	VALUE_SCALAR,
	VALUE_LIST,
	VALUE_MAP,
};

/* Aliases and merge keys are already applied. */
struct value {
	enum value_kind kind;
	unsigned line;
	char *text;	  /* of a scalar */
	bool quoted;	  /* the scalar is a string whatever it looks like */
	GPtrArray *keys;  /* of a map: char * */
	GPtrArray *items; /* of a list or map: struct value * */
};

struct document;

/* Reads the first document. Errors start with "name:line: ". */
struct document *document_parse(const char *name, GBytes *bytes,
				const struct limits *limits, GError **error);
const struct value *document_root(const struct document *document);
void document_free(struct document *document);

/* Ignores case, as Go's decoders do. NULL if map is NULL or lacks the key. */
const struct value *value_get(const struct value *map, const char *key);

/* The text of the scalar under key, or NULL. */
const char *value_get_text(const struct value *map, const char *key);

typedef struct document document_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(document_t, document_free)
