/* Holds a pod's namespaces open until it is told to stop. */
#include <signal.h>
#include <stddef.h>

int main(void)
{
	sigset_t signals;
	int received;

	/* Reaps orphans, where the pod shares its process namespace. */
	signal(SIGCHLD, SIG_IGN);
	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	return sigwait(&signals, &received);
}
