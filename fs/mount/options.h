/* Parses -o, and formats the options for mount(2) and fusermount3. */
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

/* fusermount3 needs the flags in the list; mount(2) takes them separately. */
char *mount_options_format(const struct mount_options *options,
			   bool with_flags);

typedef struct mount_options mount_options_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(mount_options_t, mount_options_clear)
