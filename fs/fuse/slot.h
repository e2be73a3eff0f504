/*
 * A slot holds the fetched content that one path of a mount shows. Both
 * filesystems use it; a struct slot_type says what to fetch.
 *
 * While a slot has readers, its content stays as it is, so that no build sees
 * parts of two versions. The next reader after that has it fetched again, which
 * is usually a cache hit. If the content differs, it gets a new generation.
 * After a failed fetch the slot backs off: its path is absent for a while.
 *
 * The table holds a bounded number of charts, so that they leave descriptors
 * for ordinary files. Beyond that it evicts the least recently used slots,
 * those without readers first. A reader then has the path fetched again, and
 * that fails if the content is no longer the same.
 *
 * Every function is safe from any thread, and none blocks.
 */
#pragma once

#include "fetch/client/engine.h"
#include "fs/fuse/parking.h"

struct slots;
struct slot;

/* Immutable and reference-counted. */
struct slot_content {
	/* Equal for equal content; "" if the content may change unnoticed. */
	char *identity;
	GPtrArray *charts; /* struct chart *, kept from eviction while in use */
	void *data;	   /* whatever else the slot's type needs, or NULL */
	GDestroyNotify free_data;
};

/* With no charts and no data yet. */
struct slot_content *slot_content_new(const char *identity);
void slot_content_unref(struct slot_content *content);

/* A slot's subject says what belongs at its path. It never changes. */
struct slot_type {
	bool (*same_subject)(const void *a, const void *b);
	GDestroyNotify free_subject;
	/*
	 * Starts a fetch, which ends with one call of slot_finish(). known is
	 * the identity of the content that the slot has now, or NULL.
	 */
	void (*fetch)(struct slot *slot, struct engine *engine,
		      const char *known);
	/* How long to back off after a fetch that took this long to fail. */
	int64_t (*backoff)(const GError *error, int64_t duration);
};

struct slots *slots_new(const struct slot_type *type, struct engine *engine,
			struct parking *parking);
void slots_free(struct slots *slots);

/*
 * A reference to the slot for subject at path; or, while that is backing off,
 * NULL with errno set to the cause. Takes subject.
 */
struct slot *slots_get(struct slots *slots, const char *path, void *subject);

enum slot_state {
	SLOT_UNREAD, /* or there is no such slot */
	SLOT_READ,
	SLOT_BACKING_OFF,
};

/* The state of the slot that slots_get() would find. Changes nothing. */
enum slot_state slots_peek(struct slots *slots, const char *path,
			   const void *subject);

/* Ends the backoffs at and below path. */
void slots_clear_backoff(struct slots *slots, const char *path);

/* Drops idle slots. Returns whether eviction may now take more charts. */
bool slots_sweep(struct slots *slots);

struct slot *slot_ref(struct slot *slot);
void slot_unref(struct slot *slot);
const void *slot_subject(const struct slot *slot);

/* Numbers the content. No other content in the table has the same number. */
uint64_t slot_generation(struct slot *slot);

/* Adds or renews a reader. Returns whether the content needs no fetch. */
bool slot_add_reader(struct slot *slot, pid_t process);

/* Adds a reader who takes the content as it is, and so causes no fetch. */
void slot_keep(struct slot *slot, pid_t process);

/* Starts a fetch if one is needed and none is under way. Says if it did. */
bool slot_fetch(struct slot *slot);

/* Ends a fetch with content, which it takes, or else with error. */
void slot_finish(struct slot *slot, struct slot_content *content,
		 const GError *error);

/* As parking_wait(), until no fetch is under way. */
void slot_wait(struct slot *slot, fuse_req_t req, parking_resume *resume,
	       void *data, GDestroyNotify destroy);

/* The errno that stands for the failure of its fetch, or 0. */
int slot_failure(struct slot *slot);

/* A reference to the content, which counts as read; NULL if it has gone. */
struct slot_content *slot_read(struct slot *slot, uint64_t generation);

/* Whether slot_read() would succeed. This does not count as a use. */
bool slot_has_content(struct slot *slot, uint64_t generation);

/* Counts open files, which keep the content in use. */
void slot_count_open_files(struct slot *slot, int change);

typedef struct slot slot_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(slot_t, slot_unref)
typedef struct slot_content slot_content_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(slot_content_t, slot_content_unref)
