/* Completes the operand of a command that works on existing mounts. */
#pragma once

#include "cli/common/options.h"

/* For struct usage. Offers relative paths if that is what has been typed. */
char **mount_choices(const struct options *options, const char *typed);
