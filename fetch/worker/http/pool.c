#include "fetch/worker/http/pool.h"

#include "base/timing.h"

#define MAX_IDLE_SLOTS 64

struct pool {
	GDestroyNotify close_connection;
	GMutex lock; /* guards the queues; never held while closing */
	GCond given_back;
	GQueue taken;
	GQueue idle; /* the most recently used first */
};

struct pool *pool_new(GDestroyNotify close_connection)
{
	struct pool *pool = g_new0(struct pool, 1);

	pool->close_connection = close_connection;
	g_mutex_init(&pool->lock);
	g_cond_init(&pool->given_back);
	return pool;
}

static void close_slots(const struct pool *pool, GQueue *slots)
{
	for (struct slot *slot; (slot = g_queue_pop_head(slots));) {
		if (slot->connection)
			pool->close_connection(slot->connection);
		g_free(slot->host);
		g_free(slot);
	}
}

static uint64_t count_slots(const GQueue *slots, const char *host)
{
	uint64_t count = 0;

	for (const GList *link = slots->head; link; link = link->next) {
		const struct slot *slot = link->data;
		count += g_str_equal(slot->host, host);
	}
	return count;
}

/* With a NULL identity, any slot of the host will do. */
static struct slot *pop_idle_locked(struct pool *pool, const char *host,
				    const struct digest *identity)
{
	for (GList *link = pool->idle.head; link; link = link->next) {
		struct slot *slot = link->data;
		if (g_str_equal(slot->host, host) &&
		    (!identity || digest_equal(&slot->identity, identity))) {
			g_queue_delete_link(&pool->idle, link);
			return slot;
		}
	}
	return NULL;
}

static void retire_idle_locked(struct pool *pool, GQueue *retired)
{
	int64_t oldest = g_get_monotonic_time() - CONNECTION_IDLE_LIFETIME;

	for (struct slot *slot; (slot = g_queue_peek_tail(&pool->idle));) {
		if (pool->idle.length <= MAX_IDLE_SLOTS &&
		    slot->idle_since > oldest)
			break;
		g_queue_push_head(retired, g_queue_pop_tail(&pool->idle));
	}
}

static struct slot *take_locked(struct pool *pool, const char *host,
				const struct digest *identity, uint64_t room,
				GQueue *retired)
{
	retire_idle_locked(pool, retired);

	struct slot *slot = pop_idle_locked(pool, host, identity);
	if (!slot) {
		/* Idle connections of other identities count too. */
		if (count_slots(&pool->idle, host) >= room)
			g_queue_push_head(retired,
					  pop_idle_locked(pool, host, NULL));
		slot = g_new0(struct slot, 1);
		slot->host = g_strdup(host);
		slot->identity = *identity;
	}
	g_queue_push_head(&pool->taken, slot);
	return slot;
}

struct slot *pool_take(struct pool *pool, const char *host,
		       const struct digest *identity, uint64_t limit,
		       int64_t deadline)
{
	GQueue retired = G_QUEUE_INIT;
	struct slot *slot = NULL;

	g_mutex_lock(&pool->lock);
	do {
		uint64_t taken = count_slots(&pool->taken, host);
		if (taken < limit)
			slot = take_locked(pool, host, identity, limit - taken,
					   &retired);
	} while (!slot &&
		 g_cond_wait_until(&pool->given_back, &pool->lock, deadline));
	g_mutex_unlock(&pool->lock);

	close_slots(pool, &retired);
	return slot;
}

void pool_give_back(struct pool *pool, struct slot *slot)
{
	slot->idle_since = g_get_monotonic_time();

	g_mutex_lock(&pool->lock);
	g_queue_remove(&pool->taken, slot);
	g_queue_push_head(&pool->idle, slot);
	g_cond_broadcast(&pool->given_back);
	g_mutex_unlock(&pool->lock);
}
