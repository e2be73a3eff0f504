/*
 * Reads a helmfile with its bases, and merges their documents as helmfile does.
 * Templates are not rendered, so every branch of one counts.
 */
#pragma once

#include "fetch/worker/plan/declare.h"

/* A value, and the document that it is in. */
struct helmfile_item {
	const struct document *document;
	const struct value *value;
};

enum helmfile_list {
	HELMFILE_REPOSITORIES,
	HELMFILE_RELEASES,
	HELMFILE_HELMFILES,
	HELMFILE_LIST_COUNT,
};

/* The arrays hold struct helmfile_item. */
struct helmfile_state {
	char *file;
	char *directory; /* what its paths, and its bases', start from */
	GArray *lists[HELMFILE_LIST_COUNT];
	GArray *roots; /* of its and its bases' documents; the last wins */
};

/* Parses each file once, and owns the states. */
struct helmfile_reader {
	struct plan *plan;
	struct snapshot *snapshot;
	const struct limits *limits;
	GPtrArray *states;     /* struct helmfile_state *, in the order read */
	GHashTable *documents; /* by file */
	GHashTable *helmfiles; /* the files that have a state */
	GHashTable *bases;     /* the files that are another's base */
	uint64_t count;	       /* of bases and items, against file-count */
};

struct helmfile_reader *helmfile_reader_new(struct plan *plan,
					    struct snapshot *snapshot,
					    const struct limits *limits);
void helmfile_reader_free(struct helmfile_reader *reader);

/*
 * Adds the states of the plan's files, and of the helmfiles that those name.
 * What cannot be read is declared in the plan, as skipped or as invalid.
 */
bool helmfile_reader_run(struct helmfile_reader *reader, GError **error);

/* The documents of a file (borrowed), or NULL if it cannot be read. */
const GPtrArray *helmfile_reader_parse(struct helmfile_reader *reader,
				       const char *file);

static inline struct helmfile_item helmfile_item_at(const GArray *items,
						    unsigned i)
{
	return g_array_index(items, struct helmfile_item, i);
}

static inline struct field helmfile_field(struct helmfile_item item,
					  const char *path)
{
	return document_field(item.document, item.value, path);
}

/* The value of a setting such as "helmDefaults.devel", from the last root. */
struct field helmfile_setting(const struct helmfile_state *state,
			      const char *path);

typedef struct helmfile_reader helmfile_reader_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(helmfile_reader_t, helmfile_reader_free)
