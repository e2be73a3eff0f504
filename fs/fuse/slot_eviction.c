/* Keeps the charts that a table of slots holds within a bound. */
#include "fs/fuse/slot_private.h"

#include "base/fd.h"
#include "base/timing.h"

/* Bounds memory and scratch disk where descriptors are plentiful. */
#define MAX_CHARTS 1024
/* At most so many evicted slots are remembered for their readers' sake. */
#define MAX_EVICTED 1024

unsigned eviction_bound(void)
{
	/* With two descriptors to a chart, this is a quarter of them. */
	return MIN(fd_limit() / 8, MAX_CHARTS);
}

unsigned eviction_weight(const struct slot *slot)
{
	return slot->content ? MAX(slot->content->charts->len, 1) : 0;
}

static bool goes_before(const struct slot *a, const struct slot *b)
{
	if (!a->readers->len != !b->readers->len)
		return !a->readers->len;
	return a->touched < b->touched;
}

/* An earlier generation could not be fetched again. */
static bool shows_earlier(const struct slot *slot)
{
	for (unsigned i = 0; i < slot->readers->len; i++)
		if (reader_at(slot, i)->content &&
		    reader_at(slot, i)->generation != slot->generation)
			return true;
	return false;
}

static bool may_be_loading(const struct slot *slot)
{
	const struct slot_type *type = slot->table->type;

	return type->is_irreplaceable &&
	       type->is_irreplaceable(slot->subject) &&
	       g_get_monotonic_time() - slot->touched < LOAD_PAUSE;
}

static bool is_evictable(const struct slot *slot)
{
	const struct slots *slots = slot->table;

	if (slots->charts <= 2 * slots->max_charts && may_be_loading(slot))
		return false;
	return slot->content && !slot->fetching && !slot->open_files &&
	       !shows_earlier(slot);
}

/* Sets *index to the victim's place in slots->all. */
static struct slot *choose_victim(const struct slots *slots,
				  const struct slot *spared, unsigned *index)
{
	struct slot *victim = NULL;

	for (unsigned i = 0; i < slots->all->len; i++) {
		struct slot *slot = slots->all->pdata[i];

		if (slot != spared && (!victim || goes_before(slot, victim)) &&
		    is_evictable(slot)) {
			victim = slot;
			*index = i;
		}
	}
	return victim;
}

/* Keeps what eviction_would_mix() needs to know about a victim. */
static void remember(struct slots *slots, struct slot *victim)
{
	victim->evicted_identity = g_strdup(victim->content->identity);
	g_queue_push_tail(&slots->evicted, slot_ref(victim));
	if (slots->evicted.length > MIN(4 * slots->max_charts, MAX_EVICTED))
		slot_unref(g_queue_pop_head(&slots->evicted));
}

void eviction_run(struct slots *slots, const struct slot *spared)
{
	while (slots->charts > slots->max_charts) {
		unsigned index = 0;
		struct slot *victim = choose_victim(slots, spared, &index);

		if (!victim)
			return;
		if (victim->readers->len > 0 && victim->was_read)
			remember(slots, victim);
		slots_drop_locked(slots, index);
	}
}

bool eviction_would_mix(const struct slot *slot,
			const struct slot_content *content)
{
	const struct slots *slots = slot->table;

	for (GList *link = slots->evicted.head; link; link = link->next) {
		struct slot *old = link->data;

		if (!g_str_equal(old->path, slot->path) ||
		    g_str_equal(old->evicted_identity, content->identity) ||
		    !slots->type->same_subject(old->subject, slot->subject))
			continue;
		readers_prune(old, g_get_monotonic_time());
		if (old->readers->len > 0)
			return true;
	}
	return false;
}
