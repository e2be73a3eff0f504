#include "fetch/worker/detach.h"

#include "base/fd.h"
#include "base/timing.h"
#include "fetch/worker/common/single_flight.h"
#include "fetch/worker/task.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

/* For each cache. docs/operations.md gives this figure. */
#define MAX_DETACHED 8

static struct single_flight *take_place(const struct job *job)
{
	struct job at_once = *job;
	struct single_flight *place = NULL;

	at_once.deadline = 0;
	for (int i = 0; !place && i < MAX_DETACHED; i++) {
		g_autofree char *key = g_strdup_printf("detached\n%d", i);
		place = single_flight_begin(&at_once, key, NULL);
	}
	return place;
}

void detach_and_finish(const struct job *job)
{
	g_autoptr(single_flight_t) place =
		tasks_are_receiving() ? take_place(job) : NULL;
	if (!place)
		return;

	/* kustomize and Argo CD read helm's standard error until it closes. */
	autofd int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
	if (null < 0 || dup2(null, STDERR_FILENO) < 0)
		return;
	prctl(PR_SET_PDEATHSIG, 0);
	task_send_empty(MESSAGE_DETACHED, 0);

	while (tasks_were_receiving())
		g_usleep(MILLISECONDS(WORKER_TICK_MS));
}
