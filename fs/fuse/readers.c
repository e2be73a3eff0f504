#include "fs/fuse/readers.h"

#include "fs/fuse/caller.h"

struct lease {
	pid_t process;
	int64_t renewed;
};

void readers_clear(struct readers *leases)
{
	g_slist_free_full(g_steal_pointer(&leases->list), g_free);
}

void readers_prune(struct readers *leases)
{
	int64_t now = g_get_monotonic_time();

	for (GSList **place = &leases->list; *place;) {
		struct lease *lease = (*place)->data;

		if (now - lease->renewed <= READER_TIMEOUT &&
		    process_may_be_running(lease->process)) {
			place = &(*place)->next;
		} else {
			g_free(lease);
			*place = g_slist_delete_link(*place, *place);
		}
	}
}

bool readers_take(struct readers *leases, pid_t process)
{
	struct lease fresh = { process, g_get_monotonic_time() };

	for (GSList *link = leases->list; link; link = link->next) {
		struct lease *lease = link->data;

		if (lease->process == process) {
			*lease = fresh;
			return true;
		}
	}

	readers_prune(leases);
	leases->list =
		g_slist_prepend(leases->list, g_memdup2(&fresh, sizeof(fresh)));
	return leases->list->next != NULL;
}

bool readers_any(const struct readers *leases)
{
	return leases->list != NULL;
}

bool readers_any_known(const struct readers *leases)
{
	for (GSList *link = leases->list; link; link = link->next)
		if (((const struct lease *)link->data)->process)
			return true;
	return false;
}
