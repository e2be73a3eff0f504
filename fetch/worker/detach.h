/* Lets the worker of a command that is ending finish its transfers alone. */
#pragma once

#include "fetch/worker/common/job.h"

/*
 * Call this on the main thread, after the engine has hung up. If a transfer is
 * under way, it cuts every tie to the command and blocks until no transfer is
 * left. It returns at once if too many workers on this cache have done so.
 */
void detach_and_finish(const struct job *job);
