#include "fetch/client/thread_pool.h"

#include "base/guard.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

#define MIN_THREADS 2
#define MAX_THREADS 8

struct pool_job {
	void (*run)(void *data);
	void *data;
};

struct thread_pool {
	GMutex lock; /* guards the rest */
	GCond changed;
	GQueue waiting;	     /* struct pool_job * */
	unsigned unfinished; /* jobs that are waiting or running */
	bool closing;
	unsigned count;
	pthread_t threads[MAX_THREADS];
};

static void *run_jobs(void *data)
{
	struct thread_pool *pool = data;
	guard(&pool->lock);

	while (!pool->closing || pool->unfinished > 0) {
		g_autofree struct pool_job *job =
			g_queue_pop_head(&pool->waiting);
		if (!job) {
			g_cond_wait(&pool->changed, &pool->lock);
			continue;
		}
		g_mutex_unlock(&pool->lock);
		job->run(job->data);
		g_mutex_lock(&pool->lock);
		pool->unfinished--;
	}
	g_cond_broadcast(&pool->changed);
	return NULL;
}

static bool add_thread(struct thread_pool *pool)
{
	sigset_t all, previous;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	int code = pthread_create(&pool->threads[pool->count], NULL, run_jobs,
				  pool);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	pool->count += code == 0;
	errno = code;
	return code == 0;
}

struct thread_pool *thread_pool_new(void)
{
	struct thread_pool *pool = g_new0(struct thread_pool, 1);

	g_mutex_init(&pool->lock);
	g_cond_init(&pool->changed);
	while (pool->count < MIN_THREADS) {
		if (!add_thread(pool)) {
			int code = errno;
			thread_pool_free(pool);
			errno = code;
			return NULL;
		}
	}
	return pool;
}

void thread_pool_push(struct thread_pool *pool, void (*run)(void *data),
		      void *data)
{
	struct pool_job job = { run, data };
	guard(&pool->lock);

	g_queue_push_tail(&pool->waiting, g_memdup2(&job, sizeof(job)));
	g_cond_broadcast(&pool->changed);
	if (++pool->unfinished > pool->count && pool->count < MAX_THREADS)
		add_thread(pool);
}

void thread_pool_free(struct thread_pool *pool)
{
	g_mutex_lock(&pool->lock);
	pool->closing = true;
	g_cond_broadcast(&pool->changed);
	while (pool->unfinished > 0)
		g_cond_wait(&pool->changed, &pool->lock);
	g_mutex_unlock(&pool->lock);

	for (unsigned i = 0; i < pool->count; i++)
		pthread_join(pool->threads[i], NULL);
	g_mutex_clear(&pool->lock);
	g_cond_clear(&pool->changed);
	g_free(pool);
}
