/*
 * The exchange with an inspector: a short-lived process that reads one file of
 * a mount's caller, with that caller's privileges. It receives one message, and
 * answers with one packet that holds a boxed GVariant, or exits without one.
 */
#pragma once

/* The worker's binary is an inspector when it is run with this argument. */
#define INSPECTOR_OPTION "--inspect"

/* An enum inspection, the user, the group, and a path. */
#define INSPECT_CALL_FORMAT "(uuu^ay)"

#define MAX_INSPECT_ANSWER_SIZE (128 << 10)

/* Each comes with an O_PATH descriptor. */
enum inspection {
	INSPECT_PROGRAM,      /* the descriptor is an executable */
	INSPECT_REPOSITORIES, /* it is the root in which the path is resolved */
};

#define PROGRAM_ANSWER_TYPE "u"	       /* an enum program_kind */
#define REPOSITORIES_ANSWER_TYPE "aay" /* name, URL, name, URL and so on */

enum program_kind {
	PROGRAM_UNREADABLE,
	PROGRAM_NO_MODULES, /* not written in Go, or compressed */
	PROGRAM_HELM,
	PROGRAM_ARGOCD,
	PROGRAM_EMBEDS_HELM,
	PROGRAM_OTHER,
	PROGRAM_KIND_COUNT,
};
