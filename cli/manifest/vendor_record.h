/*
 * The record that "chartfs vendor" keeps in each directory it writes charts to.
 * A file or tree is vendor's own only while it still has a recorded digest.
 */
#pragma once

#include "cli/common/staging.h"

/* Helm passes over names in charts/ that start with a dot. */
#define VENDOR_RECORD_NAME ".chartfs-vendor"

struct vendor_record_entry {
	struct digest digest; /* as staging_digest() gives it */
	char *path;	      /* relative to the directory */
	char *owner;	      /* the manifest, likewise */
};

struct vendor_record {
	char *directory;
	GPtrArray *entries; /* struct vendor_record_entry * */
};

/* An empty one, whatever the directory holds. */
struct vendor_record *vendor_record_new(const char *directory);

/*
 * One that is missing is empty, and a line that makes no sense is dropped.
 * directory must not be a projection.
 */
struct vendor_record *vendor_record_read(const char *directory);
void vendor_record_free(struct vendor_record *record);

/* Fails if some other file has the record's name, and would be overwritten. */
bool vendor_record_check(const char *directory, GError **error);

/* Does nothing if that very entry is there. */
void vendor_record_add(struct vendor_record *record,
		       const struct digest *digest, const char *path,
		       const char *owner);

bool vendor_record_lists(const struct vendor_record *record, const char *path);

/* Whether what is at path now is what vendor wrote there. */
bool vendor_record_owns(const struct vendor_record *record, const char *path);

/* Replaces the file if it differs, through staging. Deletes it if empty. */
bool vendor_record_write(const struct vendor_record *record,
			 const struct staging *staging, GError **error);

typedef struct vendor_record vendor_record_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(vendor_record_t, vendor_record_free)
