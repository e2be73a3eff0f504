/*
 * The record that "chartfs vendor" keeps in each directory it writes charts to.
 * A file or tree is vendor's own only while it still has a recorded digest.
 */
#pragma once

#include "cli/common/staging.h"

/* Helm passes over names in charts/ that start with a dot. */
#define LEDGER_NAME ".chartfs-vendor"

struct ledger_entry {
	struct digest digest; /* as tree_digest() gives it */
	char *path;	      /* from the ledger's directory */
	char *owner;	      /* the manifest, likewise */
};

struct ledger {
	char *directory;
	GPtrArray *entries; /* struct ledger_entry * */
};

/* An empty one, whatever the directory holds. */
struct ledger *ledger_new(const char *directory);

/* One that is missing is empty, and a line that makes no sense is dropped. */
struct ledger *ledger_read(const char *directory);
void ledger_free(struct ledger *ledger);

/* Does nothing if that very entry is there. */
void ledger_add(struct ledger *ledger, const struct digest *digest,
		const char *path, const char *owner);

/* Whether what is at path now is what vendor wrote there. */
bool ledger_owns(const struct ledger *ledger, const char *path);

/* Replaces the file if it differs, through stage; or deletes an empty one. */
bool ledger_write(const struct ledger *ledger, const struct stage *stage,
		  GError **error);

typedef struct ledger ledger_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ledger_t, ledger_free)
