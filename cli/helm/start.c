/*
 * The entry point of the chartfs-helm executable. Loading chartfs's libraries
 * takes a quarter of the time of a render. So this program links few of them,
 * and becomes chartfs only for the commands that need it.
 */
#include "base/log.h"
#include "cli/common/locations.h"
#include "cli/helm/real_helm.h"
#include "cli/helm/route.h"
#include "fetch/client/worker_process.h"

#include <errno.h>
#include <unistd.h>

/* Going on to helm instead would get round whatever chartfs might refuse. */
static int exec_chartfs(const char *chartfs, char **argv)
{
	if (!chartfs) {
		log_error("chartfs-helm needs chartfs for this command: put "
			  "that in the same directory, or on PATH");
		return EXIT_NOT_FOUND;
	}
	argv[0] = "chartfs-helm";
	execv(chartfs, argv);
	log_error("cannot run %s: %s", chartfs, g_strerror(errno));
	return EXIT_CANNOT_RUN;
}

int main(int argc, char **argv)
{
	if (argc < 1)
		return EXIT_CANNOT_RUN;

	g_autofree char *chartfs = locations_chartfs();
	real_helm_configure_log();

	/* Without chartfs no inspector starts, and helm renders everything. */
	worker_process_use_program(chartfs ?: "/dev/null");
	return route_needs_chartfs(argv) ? exec_chartfs(chartfs, argv)
					 : real_helm_exec(argv);
}
