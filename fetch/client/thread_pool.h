/*
 * Runs jobs on threads that have every signal blocked. It adds a thread when
 * all are busy, up to a limit, so that one slow job does not delay the next.
 *
 * Unlike GThreadPool, it always has threads to fall back on if no more can be
 * started, lets jobs push others while it is freed, and leaves no thread
 * behind.
 */
#pragma once

#include <glib.h>

struct thread_pool;

/* Starts two threads. Returns NULL with errno set. */
struct thread_pool *thread_pool_new(void);

/* Never blocks, and never calls run itself. Safe from any thread. */
void thread_pool_push(struct thread_pool *pool, void (*run)(void *data),
		      void *data);

/* Waits for every job, including those that are pushed meanwhile. */
void thread_pool_free(struct thread_pool *pool);
