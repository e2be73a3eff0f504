/*
 * Records let a filesystem process carry on from its predecessor. Each table
 * writes a record for each of its entries, and a new process rebuilds the table
 * from them. They lie in memory that the supervisor holds; see state.h.
 *
 * A process may die at any instruction. A record is then either whole or
 * absent, and one that was being rewritten has its old or its new content.
 *
 * In a process with no state, or once the memory is full, nothing is recorded
 * and the pointer stays NULL. Every function that changes a record accepts
 * that. All are safe from any thread, but a record's owner must order its own
 * calls.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * The version of the records' layouts, each of which is defined where it is
 * written. A takeover hands records to another release. So after any change to
 * a layout, raise this number, and go on reading the earlier ones.
 */
#define RECORD_FORMAT 1

/* The numbers are part of the format. */
enum record_kind {
	RECORD_FREE = 0,
	RECORD_HANDSHAKE = 1,
	RECORD_BUFFER = 2,
	RECORD_REQUEST = 3,
	RECORD_NODE = 4,
	RECORD_NAME = 5,
	RECORD_RENAME = 6,
	RECORD_FILE = 7,
	RECORD_DIRECTORY = 8,
	RECORD_SLOT = 9,
	RECORD_SUBJECT = 10,
	RECORD_CONTENT = 11,
	RECORD_CHART = 12,
	RECORD_MANIFEST = 13,
	RECORD_HELM_LOAD = 14,
	RECORD_BLIND_BUILDS = 15,
	RECORD_PULLS = 16,
	RECORD_WATCHED = 17,
	RECORD_RENDER = 18,
	RECORD_PROCESS = 19,
	RECORD_OVERWRITE = 20,
	RECORD_PROJECTED = 21,
	RECORD_KINDS,
};

struct record;

/* If not, a table can save itself the work of preparing its records. */
bool records_are_kept(void);

/* A number above 1, and above all that this or an earlier process has had. */
uint64_t record_new_id(void);

/*
 * Creates *record if it is NULL, with this id or, for 0, a new one. Otherwise
 * replaces its content, and changes the pointer. data may be NULL for zeros.
 */
void record_write(struct record **record, enum record_kind kind, uint64_t id,
		  const void *data, size_t size);

/* The same for data that is followed by text and its NUL. */
void record_write_with_text(struct record **record, enum record_kind kind,
			    uint64_t id, const void *data, size_t size,
			    const char *text);

/* The same for a value, which may be floating. */
void record_write_value(struct record **record, enum record_kind kind,
			uint64_t id, GVariant *value);

/* Deletes *record with its descriptor, and sets it to NULL. Preserves errno. */
void record_drop(struct record **record);

/* The same, as a GDestroyNotify. */
void record_destroy(void *record);

/* Has the supervisor hold a copy of fd for the record. It holds only one. */
void record_keep_fd(struct record *record, int fd);

/* 0 for NULL. */
uint64_t record_id(const struct record *record);
size_t record_size(const struct record *record);

/* Aligned to 8 bytes. Only one aligned word at a time may change in place. */
void *record_data(struct record *record);

/* The rest is for rebuilding a table, on one thread, after state_attach(). */

/*
 * The records (struct record *) of a kind that earlier processes have left, by
 * rising id. They are returned once. The caller keeps or drops each.
 */
GPtrArray *records_take(enum record_kind kind);

/* The same for one record, or NULL. */
struct record *record_take(enum record_kind kind, uint64_t id);

/* A copy of the value that record_write_value() has written. */
GVariant *record_value(struct record *record, const char *type);

/* The descriptor that was kept for the record, for the caller to close; or -1.
 */
int record_take_fd(struct record *record);
