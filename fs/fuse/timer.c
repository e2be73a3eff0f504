#include "fs/fuse/timer.h"

#include "base/guard.h"
#include "base/timing.h"

struct timer {
	struct parking *parking;
	struct latch deferred;
	void (*task)(void *data);
	void *data;
	GThread *thread;

	GMutex lock; /* guards the flags */
	GCond changed;
	bool has_deferred;
	bool stopping;
};

enum reason {
	REASON_STOP,
	REASON_TASK,
	REASON_DEFERRED,
};

static enum reason wait_for_work(struct timer *timer, int64_t next_task)
{
	guard(&timer->lock);
	while (!timer->stopping) {
		if (g_get_monotonic_time() >= next_task)
			return REASON_TASK;
		if (timer->has_deferred) {
			timer->has_deferred = false;
			return REASON_DEFERRED;
		}
		g_cond_wait_until(&timer->changed, &timer->lock, next_task);
	}
	return REASON_STOP;
}

static void *run(void *data)
{
	struct timer *timer = data;
	int64_t next_task = g_get_monotonic_time() + SWEEP_INTERVAL;

	for (;;) {
		switch (wait_for_work(timer, next_task)) {
		case REASON_STOP:
			return NULL;
		case REASON_TASK:
			timer->task(timer->data);
			next_task = g_get_monotonic_time() + SWEEP_INTERVAL;
			break;
		case REASON_DEFERRED:
			g_usleep(DEFERRAL);
			parking_wake(timer->parking, &timer->deferred);
			break;
		}
	}
}

struct timer *timer_start(struct parking *parking, void (*task)(void *data),
			  void *data)
{
	struct timer *timer = g_new0(struct timer, 1);

	timer->parking = parking;
	timer->task = task;
	timer->data = data;
	g_mutex_init(&timer->lock);
	g_cond_init(&timer->changed);
	timer->thread = g_thread_new("timer", run, timer);
	return timer;
}

static void raise_flag(struct timer *timer, bool *flag)
{
	guard(&timer->lock);
	*flag = true;
	g_cond_signal(&timer->changed);
}

void timer_stop(struct timer *timer)
{
	raise_flag(timer, &timer->stopping);
	g_thread_join(timer->thread);
}

void timer_free(struct timer *timer)
{
	g_mutex_clear(&timer->lock);
	g_cond_clear(&timer->changed);
	g_free(timer);
}

void timer_defer(struct timer *timer, fuse_req_t req, parking_resume *resume,
		 void *data, GDestroyNotify destroy)
{
	parking_wait(timer->parking, &timer->deferred, req, resume, data,
		     destroy);
	raise_flag(timer, &timer->has_deferred);
}
