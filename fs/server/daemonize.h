/* Starts a daemon, detached from its caller's terminal and pipes. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

enum daemon_side {
	DAEMON_FAILED,
	DAEMON_CALLER,
	DAEMON_CHILD,
};

/*
 * Forks a process that is nobody's child, in a session of its own, and gives
 * each side one end of a socket pair. Of what the program inherited, the daemon
 * keeps standard error and descriptors that were since made close-on-exec.
 */
enum daemon_side daemonize_fork(int *socket, GError **error);

/* Opens closed standard streams, so that nothing else gets their numbers. */
void daemonize_reserve_streams(void);

/* Tells systemd, if it is waiting to hear, that the service has started. */
void daemonize_notify_ready(void);

/* Tells systemd which process the service goes on with when this one exits. */
void daemonize_notify_successor(pid_t successor);
