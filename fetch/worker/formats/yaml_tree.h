/* Parses a manifest, in YAML or JSON, into a tree of values. */
#pragma once

#include "base/limits.h"
#include "base/text.h"

#include <glib.h>
#include <stdbool.h>

enum value_kind {
	VALUE_NULL,
	VALUE_SCALAR,
	VALUE_LIST,
	VALUE_MAP,
};

/* What YAML 1.1, which Helm and kustomize read, makes of a scalar. */
enum scalar_type {
	SCALAR_STRING,
	SCALAR_BOOL,
	SCALAR_INTEGER,
	SCALAR_FLOAT,
};

/*
 * Aliases and merge keys are already applied, and of equal keys the last is
 * kept. A NUL in a scalar becomes the bytes C0 80, which are not UTF-8.
 */
struct value {
	enum value_kind kind;
	unsigned line;
	char *text;	  /* of a scalar */
	bool quoted;	  /* the scalar is a string whatever it looks like */
	GPtrArray *keys;  /* of a map: struct value *, all scalars */
	GPtrArray *items; /* of a list or map: struct value * */
};

struct yaml_tree {
	const struct value *root; /* of VALUE_NULL for an empty file */
	GPtrArray *nodes;	  /* owns every value; aliases share them */
};

/*
 * Reads the first document. As in Helm's and kustomize's own files, a merge
 * key overrides the keys before it. Errors start with "name:line: ".
 */
struct yaml_tree *yaml_tree_parse(const char *name, GBytes *bytes,
				  const struct limits *limits, GError **error);

/*
 * Reads every document, into a root that is a list. As in the resources that
 * kustomize loads, a merge key overrides nothing.
 */
struct yaml_tree *yaml_tree_parse_stream(const char *name, GBytes *bytes,
					 const struct limits *limits,
					 GError **error);

/* The same for a part of a file, which starts at first_line. */
struct yaml_tree *yaml_tree_parse_part(const char *name, GBytes *bytes,
				       unsigned first_line,
				       const struct limits *limits,
				       GError **error);

void yaml_tree_free(struct yaml_tree *tree);

/*
 * The values (struct value *, borrowed) under every spelling of key. Go ignores
 * case, and decodes each of them over those before it, in this order. The array
 * is empty if map is NULL or not a map.
 */
GPtrArray *value_get_all(const struct value *map, const char *key);

/*
 * The one of those that decides a field, or NULL. Not for a map or a list of
 * maps, whose spellings Go merges.
 */
const struct value *value_get(const struct value *map, const char *key);

/* The text of the scalar under key, or NULL. */
const char *value_get_text(const struct value *map, const char *key);

/* The items under key, which are none unless that is a list. */
const GPtrArray *value_get_items(const struct value *map, const char *key);

/* Whether value is NULL or of VALUE_NULL. */
bool value_is_null(const struct value *value);

/* Whether value is null, or an empty string, list or map. */
bool value_is_empty(const struct value *value);

/* Fails with "file:line: what must be ..." unless value is of this kind. */
bool value_expect(const struct value *value, enum value_kind kind,
		  const char *file, const char *what, GError **error);

/* Borrows the items of the list under key. A null value is an empty list. */
bool value_read_list(const struct value *map, const char *key, const char *file,
		     const GPtrArray **out, GError **error);

/* Reads the boolean under key. Leaves *out alone if that is null. */
bool value_read_bool(const struct value *map, const char *key, const char *file,
		     bool *out, GError **error);

/* value must be a scalar. */
enum scalar_type value_scalar_type(const struct value *value);

/* Whether value, which may be NULL, is an unquoted true, yes or on. */
bool value_is_true(const struct value *value);

/* value must be an integer or a float. */
double value_number(const struct value *value);

typedef struct yaml_tree yaml_tree_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(yaml_tree_t, yaml_tree_free)
