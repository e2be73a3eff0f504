#include "fs/fuse/timer.h"

#include "base/timing.h"

struct timer {
	void (*task)(void *data);
	void *data;
	GThread *thread;
	GAsyncQueue *stop; /* anything pushed here ends the thread */
};

static void *run(void *data)
{
	struct timer *timer = data;

	while (!g_async_queue_timeout_pop(timer->stop, SWEEP_INTERVAL))
		timer->task(timer->data);
	return NULL;
}

struct timer *timer_start(void (*task)(void *data), void *data)
{
	struct timer *timer = g_new0(struct timer, 1);

	timer->task = task;
	timer->data = data;
	timer->stop = g_async_queue_new();
	timer->thread = g_thread_new("timer", run, timer);
	return timer;
}

void timer_stop(struct timer *timer)
{
	g_async_queue_push(timer->stop, timer);
	g_thread_join(timer->thread);
	g_async_queue_unref(timer->stop);
	g_free(timer);
}
