/* Parses and compares semantic versions. Most code wants base/version.h. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Part of a longer string; empty when size is 0. */
struct span {
	const char *start;
	size_t size;
};

/* Points into the text that it was read from. */
struct semver {
	uint64_t major;
	uint64_t minor;
	uint64_t patch;
	unsigned numbers; /* how many of the three were written */
	bool loose;	  /* has a "v", or a number with a leading zero */
	struct span prerelease;
	struct span build;
};

/* Reads all of text by Helm's lenient grammar. */
bool semver_parse(const char *text, struct semver *out);

/* These read at *cursor and move it on; after a failure it is meaningless. */
bool semver_scan_number(const char **cursor, uint64_t *out);
bool semver_scan_labels(const char **cursor, struct semver *out);

/* These return -1, 0 or 1. Having no prerelease is higher than having one. */
int semver_compare(const struct semver *a, const struct semver *b);
int semver_compare_prerelease(struct span a, struct span b);
