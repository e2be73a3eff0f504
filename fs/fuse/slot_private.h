/*
 * What the files behind slot.h share. slot.c has the table and the fetches,
 * slot_readers.c says which process is shown which content, slot_eviction.c
 * bounds the table, and slot_records.c saves and restores it. The caller of
 * each function here holds the table's lock, once there is a table.
 */
#pragma once

#include "fs/fuse/slot.h"

/*
 * A process that uses a slot. Tools hold no descriptor between files, so it
 * counts until it exits, or until it has been quiet for READER_TIMEOUT.
 */
struct reader {
	pid_t process; /* 0 stands for all that cannot be told apart */
	int64_t renewed;
	int64_t not_before; /* as in struct request */
	bool is_build;

	/* What it is shown. content is NULL while it waits for a fetch. */
	struct slot_content *content;
	uint64_t generation;
};

struct slots {
	const struct slot_type *type;
	struct engine *engine;
	struct parking *parking;
	unsigned max_charts;

	GMutex lock; /* guards the rest, and all that changes in a slot */
	GHashTable *by_path;
	GPtrArray *all;	 /* also those that a new subject has displaced */
	unsigned charts; /* what the latest contents of those count for */
	GQueue evicted;	 /* those that had readers then, the oldest first */

	/* By id, and only while the tables are being restored. */
	GHashTable *restored;
	GHashTable *restored_contents;
};

struct slot {
	struct slots *table;
	char *path;
	void *subject;

	struct slot_content *content; /* the latest */
	uint64_t generation;	/* 0 once the table has dropped the slot */
	struct latch *fetching; /* reference-counted; NULL unless under way */
	int64_t fetch_started;
	int64_t fetch_not_before;
	bool was_read;
	bool in_use; /* its charts may be marked so */
	int failure; /* an errno; a failed slot is replaced, never retried */
	int64_t backoff_end;
	int held_failure; /* it becomes failure once the builds have ended */
	int64_t backoff;  /* how long that is to last */
	GArray *readers;
	char *evicted_identity; /* of the content that its readers have seen */
	int open_files;
	int64_t touched;

	struct record *record;
	struct record *subject_record;
};

/* --- slot.c --- */

/* A slot with no content, which is not in the table. Takes subject. */
struct slot *slot_new(struct slots *slots, const char *path, void *subject);

/* Takes slot, which displaces any other at its path. */
void slots_insert_locked(struct slots *slots, struct slot *slot);

/* Takes the slot at this index of slots->all out of the table. */
void slots_drop_locked(struct slots *slots, unsigned index);

/* --- slot_readers.c --- */

/* An empty array of struct reader. */
GArray *readers_new(void);

static inline struct reader *reader_at(const struct slot *slot, unsigned index)
{
	return &g_array_index(slot->readers, struct reader, index);
}

/* The result, which may be NULL, lasts until the readers change. */
struct reader *readers_find(const struct slot *slot, pid_t process);

/* Forgets the readers that have exited or gone quiet. */
void readers_prune(struct slot *slot, int64_t now);
void readers_remove(struct slot *slot, pid_t process);

/* The content of a generation, if some reader is being shown that. */
struct slot_content *readers_content(const struct slot *slot,
				     uint64_t generation);

/* Ends the wait of those whose not_before is no later than this one. */
void readers_show_latest(struct slot *slot, int64_t not_before);

/* --- slot_eviction.c --- */

/* How many charts a table may hold. */
unsigned eviction_bound(void);

/* What a slot counts for against that bound. */
unsigned eviction_weight(const struct slot *slot);

/* Evicts slots, other than spared, while the table holds too many charts. */
void eviction_run(struct slots *slots, const struct slot *spared);

/* Whether slot replaces an evicted one whose readers saw other content. */
bool eviction_would_mix(const struct slot *slot,
			const struct slot_content *content);

/* --- slot_records.c --- */

/* Call this after any change to the slot or its readers, other than a time. */
void slot_save(struct slot *slot);

/* For a content that is being freed. Needs no lock. */
void slot_content_drop_records(struct slot_content *content);
