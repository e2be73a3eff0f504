/* Moves a live mount to this version, within its supervisor's surroundings. */
#pragma once

#include "fs/handover/successor.h"

/*
 * Has the supervisor start this program, which so keeps the mount's user,
 * environment and systemd unit. Returns once that serves, or has failed.
 */
bool upgrade_mount(struct successor *successor, GError **error);
