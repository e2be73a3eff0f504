#include "fs/fuse/parking.h"

#include "fs/fuse/journal.h"

#include <errno.h>
#include <stdatomic.h>

struct parking {
	GMutex lock; /* guards all that follows, every latch and every wait */
	GCond idle;
	GQueue waits;
	unsigned resuming; /* threads that have taken waits from a latch */
	bool closed;
	atomic_uint count;
};

struct wait {
	struct parking *parking;
	struct latch *latch; /* NULL unless parked; whoever clears it answers */
	GList in_latch;
	GList in_parking;
	bool interruptible;
	bool interrupted;
	fuse_req_t req;
	uint64_t id; /* the kernel's, for req */
	parking_resume *resume;
	void *data;
	GDestroyNotify destroy;
};

struct parking *parking_new(void)
{
	struct parking *parking = g_new0(struct parking, 1);
	g_mutex_init(&parking->lock);
	g_cond_init(&parking->idle);
	return parking;
}

void parking_free(struct parking *parking)
{
	g_mutex_clear(&parking->lock);
	g_cond_clear(&parking->idle);
	g_free(parking);
}

static void wait_free(struct wait *wait)
{
	if (wait->destroy)
		wait->destroy(wait->data);
	g_free(wait);
}

static void park_locked(struct wait *wait, struct latch *latch)
{
	wait->latch = latch;
	g_queue_push_tail_link(&latch->waits, &wait->in_latch);
	g_queue_push_tail_link(&wait->parking->waits, &wait->in_parking);
	wait->parking->count += wait->interruptible;
}

static void unpark_locked(struct wait *wait)
{
	g_queue_unlink(&wait->latch->waits, &wait->in_latch);
	g_queue_unlink(&wait->parking->waits, &wait->in_parking);
	wait->latch = NULL;
	wait->parking->count -= wait->interruptible;
}

/* Resumes a request that is not parked, or fails it with an errno. */
static void finish(struct wait *wait, int failure)
{
	uint64_t outer = journal_current();

	/* This also waits for a call of interrupt() that is under way. */
	fuse_req_interrupt_func(wait->req, NULL, NULL);
	journal_set_current(wait->id);
	if (failure)
		fuse_reply_err(wait->req, failure);
	else
		wait->resume(wait->req, wait->data);
	journal_set_current(outer);
	wait_free(wait);
}

/*
 * libfuse calls this from within fuse_req_interrupt_func() if the interrupt
 * came first, and would not survive an answer there. The request is not parked
 * yet in that case, so it is only marked.
 */
static void interrupt(fuse_req_t req, void *data)
{
	struct wait *wait = data;
	struct parking *parking = wait->parking;

	g_mutex_lock(&parking->lock);
	bool parked = wait->latch != NULL;
	if (parked)
		unpark_locked(wait);
	wait->interrupted = true;
	g_mutex_unlock(&parking->lock);

	if (parked) {
		fuse_reply_err(req, EINTR);
		wait_free(wait);
	}
}

static struct wait *wait_new(struct parking *parking, fuse_req_t req,
			     parking_resume *resume, void *data,
			     GDestroyNotify destroy)
{
	struct wait *wait = g_new(struct wait, 1);
	*wait = (struct wait){
		.parking = parking,
		.in_latch.data = wait,
		.in_parking.data = wait,
		.req = req,
		.id = journal_current(),
		.resume = resume,
		.data = data,
		.destroy = destroy,
	};
	return wait;
}

static void park_or_finish(struct wait *wait, struct latch *latch)
{
	struct parking *parking = wait->parking;

	g_mutex_lock(&parking->lock);
	int failure = parking->closed ? ENOTCONN : 0;
	if (!failure && !latch->open && wait->interrupted)
		failure = EINTR;
	bool parked = !failure && !latch->open;
	if (parked)
		park_locked(wait, latch);
	g_mutex_unlock(&parking->lock);

	if (!parked)
		finish(wait, failure);
}

void parking_wait(struct parking *parking, struct latch *latch, fuse_req_t req,
		  parking_resume *resume, void *data, GDestroyNotify destroy)
{
	struct wait *wait = wait_new(parking, req, resume, data, destroy);

	wait->interruptible = true;
	fuse_req_interrupt_func(req, interrupt, wait);
	park_or_finish(wait, latch);
}

void parking_wait_uninterruptible(struct parking *parking, struct latch *latch,
				  fuse_req_t req, parking_resume *resume,
				  void *data, GDestroyNotify destroy)
{
	park_or_finish(wait_new(parking, req, resume, data, destroy), latch);
}

/* Ends the waits in queue. Called with the lock held, and drops it. */
static void drain(struct parking *parking, GQueue *queue, int failure)
{
	g_autoptr(GPtrArray) taken = g_ptr_array_new();
	while (!g_queue_is_empty(queue)) {
		struct wait *wait = g_queue_peek_head(queue);
		unpark_locked(wait);
		g_ptr_array_add(taken, wait);
	}
	parking->resuming++;
	g_mutex_unlock(&parking->lock);

	for (unsigned i = 0; i < taken->len; i++)
		finish(taken->pdata[i], failure);

	g_mutex_lock(&parking->lock);
	if (--parking->resuming == 0)
		g_cond_broadcast(&parking->idle);
	g_mutex_unlock(&parking->lock);
}

void parking_open(struct parking *parking, struct latch *latch)
{
	g_mutex_lock(&parking->lock);
	latch->open = true;
	drain(parking, &latch->waits, 0);
}

void parking_close(struct parking *parking)
{
	g_mutex_lock(&parking->lock);
	parking->closed = true;
	drain(parking, &parking->waits, ENOTCONN);

	g_mutex_lock(&parking->lock);
	while (parking->resuming > 0)
		g_cond_wait(&parking->idle, &parking->lock);
	g_mutex_unlock(&parking->lock);
}

unsigned parking_count(const struct parking *parking)
{
	return parking->count;
}
