#include "fs/caller/visibility.h"

#include "fs/caller/procfs.h"

#include <stdatomic.h>

static _Atomic uint64_t identified_count;
static _Atomic uint64_t without_pid_count;
static _Atomic uint64_t unreadable_count;

void visibility_count(bool has_pid, bool identified)
{
	if (identified)
		identified_count++;
	else if (has_pid)
		unreadable_count++;
	else
		without_pid_count++;
}

static const char *reason_for(const struct visibility *counts)
{
	if (!procfs_is_usable())
		return "its /proc is missing, or belongs to another pid namespace";
	if (counts->without_pid > 0)
		return "requests come from outside its pid namespace";
	if (counts->unreadable > 0)
		return "a caller's executable or arguments could not be read";

	/* A container may hold its callers too, which the first one shows. */
	if (counts->identified == 0 && procfs_in_child_namespace())
		return "it has its own pid namespace, and has seen no caller there yet";
	return NULL;
}

struct visibility visibility_get(void)
{
	struct visibility visibility = {
		.identified = identified_count,
		.without_pid = without_pid_count,
		.unreadable = unreadable_count,
	};

	visibility.blind_because = reason_for(&visibility);
	return visibility;
}
