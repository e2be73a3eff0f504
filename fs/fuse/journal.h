/*
 * Keeps each request in a record until it has been answered, so that a new
 * filesystem process can answer those that its predecessor had taken.
 *
 * The kernel goes on waiting for such an answer, because the supervisor holds
 * the very descriptor that the request was read from. It is read straight into
 * a record, so there is no moment at which a crash would lose it.
 *
 * A process has one journal. Every function is safe from any thread.
 */
#pragma once

#include <fuse_lowlevel.h>
#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* A filesystem must tell the kernel to send no larger WRITE. */
#define JOURNAL_MAX_WRITE (256 * 1024)

/* Room for any request. */
#define JOURNAL_BUFFER_SIZE (JOURNAL_MAX_WRITE + 4096)

/* Connects the session to the kernel. On success libfuse owns connection. */
bool journal_open(struct fuse_session *session, int connection);

/* Sends no more answers, which leaves the parked requests to a successor. */
void journal_withhold_answers(void);

/* Call it when no thread can answer a request any more. */
void journal_close(void);

/*
 * Runs the requests that earlier processes have left unanswered. No other may
 * be read before this has returned.
 */
void journal_replay(void);

struct journal_buffer;

/* A buffer for one thread to use until it returns it, or NULL. */
struct journal_buffer *journal_borrow(void);
void journal_return(struct journal_buffer *buffer);

/* Takes the kernel's next request. Returns false with errno set. */
bool journal_read(struct journal_buffer *buffer);

/* Runs the request that has been read. */
void journal_run(struct journal_buffer *buffer);

/*
 * The kernel's id for the request that this thread is working on, or 0. No two
 * requests have the same. Whoever resumes a parked request sets it meanwhile.
 */
uint64_t journal_current(void);
void journal_set_current(uint64_t id);

/* Whether the kernel has yet to get an answer to that request. */
bool journal_is_unanswered(uint64_t id);

/* The rest is for a handler, until it answers or parks its request. */

/* Whether an earlier process may have carried the request out already. */
bool journal_is_replay(void);

/*
 * Saves a fact about the time before a change, which must not be 0. If an
 * earlier process has saved one for this request, returns that instead.
 */
uint64_t journal_note(uint64_t fact);
