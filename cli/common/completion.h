/*
 * Answers the shells' completion scripts, from each command's struct usage.
 *
 * A script runs "chartfs --complete WORD...", with the words that follow
 * "chartfs", up to the one being typed. The first line of the answer is one of:
 *
 *   words        each further line is a choice, then a tab and a description
 *   files        the shell completes a file's name
 *   directories  the shell completes a directory's name
 *   command N    another command line starts after the first N words
 */
#pragma once

#include "cli/common/options.h"

#define COMPLETION_FLAG "--complete"

/* Prints the first line of an answer that lists choices. */
void completion_begin_words(void);

/* Prints choice if it starts with typed. description may be NULL. */
void completion_offer(const char *typed, const char *choice,
		      const char *description);

/* Answers for one command. words follow its name, and there is at least one. */
void completion_answer(const struct usage *usage, const GOptionEntry *flags,
		       char **words);
