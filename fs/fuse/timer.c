#include "fs/fuse/timer.h"

#include "base/guard.h"

#define CHORE_INTERVAL G_TIME_SPAN_SECOND
#define DEFERRAL (10 * G_TIME_SPAN_MILLISECOND)

struct keeper {
	struct parking *parking;
	struct latch deferred;
	void (*chore)(void *data);
	void *data;
	GThread *thread;

	GMutex lock; /* guards the flags */
	GCond changed;
	bool has_deferred;
	bool stopping;
};

enum reason {
	REASON_STOP,
	REASON_CHORE,
	REASON_DEFERRED,
};

static enum reason wait_for_work(struct keeper *keeper, int64_t next_chore)
{
	guard(&keeper->lock);
	while (!keeper->stopping) {
		if (g_get_monotonic_time() >= next_chore)
			return REASON_CHORE;
		if (keeper->has_deferred) {
			keeper->has_deferred = false;
			return REASON_DEFERRED;
		}
		g_cond_wait_until(&keeper->changed, &keeper->lock, next_chore);
	}
	return REASON_STOP;
}

static void *run(void *data)
{
	struct keeper *keeper = data;
	int64_t next_chore = g_get_monotonic_time() + CHORE_INTERVAL;

	for (;;) {
		switch (wait_for_work(keeper, next_chore)) {
		case REASON_STOP:
			return NULL;
		case REASON_CHORE:
			keeper->chore(keeper->data);
			next_chore = g_get_monotonic_time() + CHORE_INTERVAL;
			break;
		case REASON_DEFERRED:
			g_usleep(DEFERRAL);
			parking_wake(keeper->parking, &keeper->deferred);
			break;
		}
	}
}

struct keeper *keeper_start(struct parking *parking, void (*chore)(void *data),
			    void *data)
{
	struct keeper *keeper = g_new0(struct keeper, 1);

	keeper->parking = parking;
	keeper->chore = chore;
	keeper->data = data;
	g_mutex_init(&keeper->lock);
	g_cond_init(&keeper->changed);
	keeper->thread = g_thread_new("keeper", run, keeper);
	return keeper;
}

static void raise_flag(struct keeper *keeper, bool *flag)
{
	guard(&keeper->lock);
	*flag = true;
	g_cond_signal(&keeper->changed);
}

void keeper_stop(struct keeper *keeper)
{
	raise_flag(keeper, &keeper->stopping);
	g_thread_join(keeper->thread);
}

void keeper_free(struct keeper *keeper)
{
	g_mutex_clear(&keeper->lock);
	g_cond_clear(&keeper->changed);
	g_free(keeper);
}

void keeper_defer(struct keeper *keeper, fuse_req_t req, parking_resume *resume,
		  void *data, GDestroyNotify destroy)
{
	parking_wait(keeper->parking, &keeper->deferred, req, resume, data,
		     destroy);
	raise_flag(keeper, &keeper->has_deferred);
}
