/* Asks the user's git where its insteadOf rules send a remote. */
#pragma once

#include <stdbool.h>

#define GIT_REWRITE_FIX \
	"to cache remote bases, install git and add the rule in \"man git-remote-chartfs\""

/*
 * Returns the URL that git would fetch from, without any "chartfs::". Sets
 * *uses_cache to whether git would hand it to git-remote-chartfs.
 */
char *git_rewrite_remote(const char *remote, bool *uses_cache);
