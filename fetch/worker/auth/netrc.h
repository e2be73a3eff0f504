/* The netrc format of ftp, curl and git. */
#pragma once

#include <stdbool.h>

/*
 * Copies out the first entry for machine that has a password. The "default"
 * entry never counts: it would go to any host that a manifest cares to name.
 */
bool netrc_find(const char *text, const char *machine, char **login,
		char **password);
