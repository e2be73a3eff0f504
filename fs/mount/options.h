/* What -o says, in the forms that mount(2) and fusermount3 take. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct mount_options {
	unsigned long flags; /* MS_* */
	bool allow_other;
	char *context; /* an SELinux label, or NULL */
};

struct mount_options mount_options_default(void);
void mount_options_clear(struct mount_options *options);

/* Applies a list separated by commas. The last word on an option wins. */
bool mount_options_parse(struct mount_options *options, const char *list,
			 GError **error);

/* The options that the filesystem reads, which leaves out the flags. */
char *mount_options_for_kernel(const struct mount_options *options);

/* All of them. */
char *mount_options_for_helper(const struct mount_options *options);

typedef struct mount_options mount_options_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(mount_options_t, mount_options_clear)
