/* Starting and ending the worker process. For one thread at a time. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

struct process {
	pid_t pid;  /* 0 while none runs */
	int socket; /* non-blocking; -1 while none runs */
};

#define PROCESS_INIT         \
	{                    \
		.socket = -1 \
	}

/*
 * This process's environment, with the relative paths that the worker reads
 * made absolute, as it runs in "/". Free with g_strfreev().
 */
char **process_environment(void);

/*
 * Runs this program again as the worker, in a session of its own, with only
 * standard error and its socket open. It dies with the calling thread.
 */
bool process_start(struct process *process, char **environment, GError **error);

/* Asks the worker to exit, and waits for that for at most patience_ms. */
void process_dismiss(const struct process *process, int patience_ms);

/*
 * Kills the worker and its helpers, if one runs, and hardly blocks. Returns the
 * wait status, or -1 if it is not known.
 */
int process_end(struct process *process);

/* Any process's wait status in words, such as "exited with status 1". */
char *process_describe_exit(int status);
