/*
 * Decides which of a node's drivers is the active one, as in a rolling update.
 * Each role is a lock on one byte of a file, so a driver that dies leaves its
 * roles at once. Nothing here waits.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* All releases use these numbers. */
enum role {
	ROLE_ACTIVE = 0,   /* answers kubelet, and repairs mounts; only one */
	ROLE_NEWCOMER = 1, /* has just started, and asks to be active */
	ROLE_STANDBY = 2, /* has given way, and returns if no other is active */
};

/* Returns the descriptor that the others take, or -1. */
int election_open(const char *state_dir, GError **error);

/* Fails only for ROLE_ACTIVE, while another driver has it. */
bool election_take(int fd, enum role role);
void election_leave(int fd, enum role role);

/* Whether another driver has the role. */
bool election_finds(int fd, enum role role);
