/* The flags of "chartfs mount", and how a successor inherits them. */
#pragma once

#include "cli/common/options.h"
#include "cli/mount/log_options.h"
#include "fs/handover/successor.h"
#include "fs/mount/options.h"

struct mount_flags {
	gboolean foreground;
	gboolean takeover;
	gboolean successor; /* the old supervisor has started this process */
	gboolean exclusive;
	gboolean catalog;
	char *backing;
	char *metrics;
	char *worker_user; /* these two come from the CSI driver */
	char *pod;
	char **option_lists; /* of -o */
	struct log_options logging;
	struct options options;
	struct mount_options mount_options;
};

/* Exits by itself after --help, and on wrong usage. */
struct mount_flags mount_flags_parse(int argc, char **argv);
void mount_flags_clear(struct mount_flags *flags);

/* Whether DIR is /dev/fd/N, a FUSE descriptor that the caller has mounted. */
bool mount_flags_is_premounted(const struct mount_flags *flags);

/* 0 if the worker keeps the mount's user. */
uid_t mount_flags_worker_user(const struct mount_flags *flags);

/* Whether there is no flag but --takeover. */
bool mount_flags_are_bare(const struct mount_flags *flags);

/*
 * Gives each flag that was left out the value that the live mount on path has.
 * Fails if one was given that cannot change.
 */
bool mount_flags_inherit(struct mount_flags *flags, const char *path,
			 const struct successor *successor, GError **error);

/*
 * The settings for this mount's own successor, as a list of "NAME=VALUE".
 * inherited are the settings of the mount that was taken over, or NULL.
 */
char **mount_flags_describe(const struct mount_flags *flags, const char *path,
			    char **inherited);

/* Who would notice if the supervisor with these settings exited. */
enum watcher {
	WATCHER_NONE,
	WATCHER_SERVICE_MANAGER, /* it can be told of a successor */
	WATCHER_PARENT,
};

enum watcher mount_flags_watcher(char **settings);
