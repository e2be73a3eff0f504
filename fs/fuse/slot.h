/*
 * A slot holds the fetched content that one path of a mount shows. Both
 * filesystems use it; a struct slot_type says what to fetch.
 *
 * A reader is shown the same content for as long as it runs, so that no build
 * sees parts of two versions. Each new build has the content fetched again,
 * which is usually a cache hit; other programs do so only if nobody is reading
 * it. Content that differs gets a new generation, and earlier generations last
 * as long as their readers.
 *
 * After a failed fetch the slot backs off: its path is absent for a while. That
 * begins only when no build is reading it any more, and new builds wait until
 * then. In an outage, they are instead shown what others are reading.
 *
 * A failure that has to stop the build leaves no path absent. It becomes a
 * refusal: content like any other, on which the tool fails.
 *
 * The table holds a bounded number of charts, so that they leave descriptors
 * for ordinary files. Beyond that it evicts the least recently used slots,
 * those without readers first. A reader then has the path fetched again, and
 * that fails if the content is no longer the same. Where a reader cannot do so,
 * a slot that was used lately stays, until the table holds twice its bound.
 *
 * Every function is safe from any thread, and none blocks.
 */
#pragma once

#include "fetch/client/engine.h"
#include "fs/fuse/parking.h"
#include "fs/state/record.h"

struct slots;
struct slot;

/* Starts the identity of a content that is a refusal. */
#define SLOT_REFUSAL "refusal/"

/* Immutable and reference-counted. */
struct slot_content {
	/* Equal for equal content; "" if the content may change unnoticed. */
	char *identity;
	GPtrArray *charts; /* struct chart *, kept from eviction while in use */
	void *data;	   /* whatever else the slot's type needs, or NULL */
	GDestroyNotify free_data;

	struct record *record;	       /* once a slot has it */
	struct record **chart_records; /* one for each chart, or NULL */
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
	/* The refusal to show for a failure, or NULL. May be NULL itself. */
	struct slot_content *(*refuse)(const void *subject,
				       struct engine *engine,
				       const GError *error);
	/* Whether its content has to pass a check. May be NULL. */
	bool (*is_checked)(const void *subject, struct engine *engine);
	/* How long to back off after a fetch that took this long to fail. */
	int64_t (*backoff)(const GError *error, int64_t duration);
	/* Whether eviction would fail a reader. NULL if it never does. */
	bool (*is_irreplaceable)(const void *subject);

	/* For records. Each save function returns a floating value. */
	GVariant *(*save_subject)(const void *subject);
	void *(*restore_subject)(GVariant *saved);
	/*
	 * These two are NULL if contents have no data. *fd starts as -1, and
	 * may be set to a descriptor to keep. restore_data() takes that.
	 */
	GVariant *(*save_data)(const struct slot_content *content, int *fd);
	bool (*restore_data)(struct slot_content *content, GVariant *saved,
			     int fd);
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

/* process has finished with the slot at path, though it may still be running.
 */
void slots_drop_reader(struct slots *slots, const char *path, pid_t process);

/* The same, but only if it is shown a refusal, or what may come to be one. */
void slots_drop_checked(struct slots *slots, const char *path, pid_t process);

/* Drops idle slots. Returns whether eviction may now take more charts. */
bool slots_sweep(struct slots *slots);

/*
 * Rebuilds the table from its records. Until slots_end_restore(), other tables
 * can then find what their own records name. Those two return a reference, or
 * NULL. A content's id is that of its record.
 */
void slots_restore(struct slots *slots);
struct slot *slots_find_restored(struct slots *slots, uint64_t id);
struct slot_content *slots_find_restored_content(struct slots *slots,
						 uint64_t id);
void slots_end_restore(struct slots *slots);

/* What a record calls the slot; 0 for NULL. */
uint64_t slot_id(const struct slot *slot);

struct slot *slot_ref(struct slot *slot);
void slot_unref(struct slot *slot);
const void *slot_subject(const struct slot *slot);

/*
 * Numbers the content that process is shown, or the latest if it is no reader.
 * No other content has the same number.
 */
uint64_t slot_generation(struct slot *slot, pid_t process);

/* Whether every reader is shown the latest content. */
bool slot_is_uniform(struct slot *slot);

/*
 * Each adds or renews a reader, and returns whether that needs no fetch. A new
 * one joins any readers of the latest generation, or of the given one. A new
 * build instead waits for a fetch with its not_before; see struct request.
 */
bool slot_add_reader(struct slot *slot, pid_t process);
bool slot_join(struct slot *slot, pid_t process, uint64_t generation);
bool slot_add_build(struct slot *slot, pid_t process, int64_t not_before);

/* Adds a reader who takes the content as it is, and so causes no fetch. */
void slot_keep(struct slot *slot, pid_t process);

/* Starts a fetch if one is needed and none is under way. Says if it did. */
bool slot_fetch(struct slot *slot);

/* The not_before for the requests of the fetch that is under way. */
int64_t slot_not_before(struct slot *slot);

/* Ends a fetch with content, which it takes, or else with error. */
void slot_finish(struct slot *slot, struct slot_content *content,
		 const GError *error);

/* As parking_wait(), until process has its content or the fetch has failed. */
void slot_wait(struct slot *slot, pid_t process, fuse_req_t req,
	       parking_resume *resume, void *data, GDestroyNotify destroy);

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
