/* What a supervisor holds of a mount, and passes to its successor. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct state;

/* It owns every member. A descriptor is -1 if the mount has none. */
struct live_mount {
	int connection;
	int backing;
	int mark;	   /* see mountpoint_mark() */
	int listener;	   /* the hand-over socket */
	int metrics;	   /* the socket of --metrics */
	int pid_namespace; /* the one in which the kernel numbers callers */
	char *id;	   /* unique to the connection */
	unsigned restart_count;
	struct state *state;
};

struct live_mount live_mount_none(void);
void live_mount_clear(struct live_mount *mount);

/*
 * These also pass the process's counters. No filesystem process may be running.
 * The sender keeps its mount, and the receiver's starts as live_mount_none().
 */
bool live_mount_send(const struct live_mount *mount, int socket,
		     GError **error);
bool live_mount_receive(struct live_mount *mount, int socket, GError **error);
