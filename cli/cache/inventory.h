/* Lists and prints the entries of a cache, for the commands on it. */
#pragma once

#include "cli/common/options.h"
#include "index/chart_db.h"
#include "index/quota.h"

#include <jansson.h>

/* A chart, a git mirror, an index or a render. Charts may share an item. */
struct cache_entry {
	struct quota_item item;
	char *source; /* NULL if nothing says where it came from */
	const struct record *record; /* NULL if the chart database has none */
	bool is_private;
};

struct inventory {
	struct cache *cache;
	struct config *config;
	GArray *items; /* struct quota_item, the least recently used first */
	GPtrArray *charts; /* struct chart_db_entry * */
	GError *damage; /* why the chart database could not be read, or NULL */
	GPtrArray *entries; /* struct cache_entry * */
};

struct inventory *inventory_open(const struct options *options, GError **error);
void inventory_free(struct inventory *inventory);

/* A word for the kind: "chart", "repository", "index" or "render". */
const char *cache_entry_kind(const struct cache_entry *cached);

/*
 * Whether one of the operands names the entry, as NAME, NAME@VERSION, a digest
 * or a URL. No operands at all name every entry.
 */
bool cache_entry_matches(const struct cache_entry *cached, char **operands);

/* Warns of each operand that names no entry, with the nearest that would. */
void inventory_warn_unmatched(const struct inventory *inventory,
			      char **operands);

/* The choices of a struct usage whose operands name entries. */
char **inventory_choices(const struct options *options, const char *typed);

/* These take struct cache_entry *. The table has no rows if there are none. */
void inventory_print(const GPtrArray *entries);
json_t *inventory_to_json(const GPtrArray *entries);
json_t *cache_entry_to_json(const struct cache_entry *cached);

typedef struct inventory inventory_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(inventory_t, inventory_free)
