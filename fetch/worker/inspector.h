/* The inspector's side of fetch/protocol/inspect_call.h. */
#pragma once

#include <glib.h>

/* Answers the one message on WORKER_FD, and exits. */
G_GNUC_NORETURN void inspector_run(void);
