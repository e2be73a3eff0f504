/* The rules that choose a caller's view from the facts about its process. */
#pragma once

#include "fetch/protocol/inspect_call.h"
#include "fs/fuse/caller.h"

enum fact {
	FACT_NONE,
	FACT_PROGRAM,
	FACT_ARGUMENTS,
};

struct facts {
	const char *path; /* of the executable; "" if that cannot be examined */
	const char *process_name;

	/* These two are slow to read, and are read only if they matter. */
	bool has_program;
	enum program_kind program;
	bool has_arguments;
	char **arguments; /* NULL if they cannot be read */
};

/* Whether the executable's name alone shows it to be chartfs. */
bool view_is_chartfs(const char *path);

/* Whether a process of this name copies trees. */
bool view_is_copier(const char *process_name);

/*
 * Sets *out and returns FACT_NONE, or returns the fact that is needed next.
 * named is the config's show-charts-to, and may be NULL.
 */
enum fact view_choose(const struct facts *facts, char **named, enum view *out);
