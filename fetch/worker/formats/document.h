/*
 * Reads the documents of a YAML file that may be a template. Each is parsed by
 * itself, so that a broken one hides no other.
 */
#pragma once

#include "fetch/worker/formats/template.h"
#include "fetch/worker/formats/yaml_tree.h"

struct document {
	char *file;
	unsigned line; /* its first */
	char *text;
	const struct value *root; /* NULL if it does not parse */
	char *problem;		  /* why not, without the place */
	unsigned problem_line;
	struct template_mask *mask; /* NULL if it was read as it stands */
	struct yaml_tree *tree;
};

/*
 * Returns each struct document * whose text has marker, which may be "". The
 * array frees them. Bytes that are not text have none.
 */
GPtrArray *document_read_all(const char *file, GBytes *bytes,
			     const char *marker, const struct limits *limits);

/* A value of a document. It borrows from that. */
struct field {
	const char *file;
	const char *key;	   /* its path, for messages */
	unsigned line;		   /* of its map, if it is absent */
	const struct value *value; /* NULL if it is absent or null */
	const char *text; /* NULL unless it is a scalar and not empty */
	/* A template decides its text, or may supply it or another like it. */
	bool is_templated;
};

/* Follows a path such as "spec.source" from map, which may be NULL. */
struct field document_field(const struct document *document,
			    const struct value *map, const char *path);

/* Whether the field has a text, or a template may give it one. */
static inline bool field_is_set(struct field field)
{
	return field.text || field.is_templated;
}
