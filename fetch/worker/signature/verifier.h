/*
 * Runs gpgv or cosign as a child of the worker, whose confinement it inherits.
 * It gets none of our environment and cannot open a socket. All that it reads
 * is handed to it in memory, so it needs no credential.
 */
#pragma once

#include "fetch/worker/common/job.h"

/* Where the program finds each input, and may write its report. */
#define VERIFIER_KEY "/proc/self/fd/3"
#define VERIFIER_MESSAGE "/proc/self/fd/4"
#define VERIFIER_SIGNATURE "/proc/self/fd/5"
#define VERIFIER_REPORT_FD "6"

struct verifier {
	const char *const *argv; /* the program is looked for on PATH */
	const char *const *environment;
	GBytes *key;
	GBytes *message;
	GBytes *signature; /* NULL if it is part of the message */

	/* Set once it has exited. */
	bool succeeded;
	GBytes *output;
	char *report;
	char *complaint; /* the last line of its standard error */
};

/*
 * Returns once the program has exited, whatever its status. Fails if it is not
 * installed, is killed, or outlasts VERIFIER_TIMEOUT or the job's deadline.
 */
bool verifier_run(const struct job *job, struct verifier *verifier,
		  GError **error);
void verifier_clear(struct verifier *verifier);

typedef struct verifier verifier_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(verifier_t, verifier_clear)
