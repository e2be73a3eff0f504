#include "fs/mount/options.h"

#include "base/error.h"

#include <string.h>
#include <sys/mount.h>

#define DEFAULT_FLAGS (MS_NOSUID | MS_NODEV)

static const struct flag {
	const char *on;
	const char *off;
	unsigned long bit;
} flags[] = {
	{ "ro", "rw", MS_RDONLY },	    { "nosuid", "suid", MS_NOSUID },
	{ "nodev", "dev", MS_NODEV },	    { "noexec", "exec", MS_NOEXEC },
	{ "noatime", "atime", MS_NOATIME }, { "sync", "async", MS_SYNCHRONOUS },
};

/* These are in force anyway, or are meant for whatever reads fstab. */
static const char *const ignored[] = {
	"",	    "default_permissions",
	"defaults", "relatime",
	"auto",	    "noauto",
	"nofail",   "_netdev",
	NULL,
};

struct mount_options mount_options_default(void)
{
	return (struct mount_options){ .flags = DEFAULT_FLAGS };
}

void mount_options_clear(struct mount_options *options)
{
	g_clear_pointer(&options->context, g_free);
}

static bool apply_flag(struct mount_options *options, const char *word)
{
	for (size_t i = 0; i < G_N_ELEMENTS(flags); i++) {
		if (strcmp(word, flags[i].on) == 0)
			options->flags |= flags[i].bit;
		else if (strcmp(word, flags[i].off) == 0)
			options->flags &= ~flags[i].bit;
		else
			continue;
		return true;
	}
	return false;
}

static bool apply(struct mount_options *options, const char *word,
		  GError **error)
{
	if (strcmp(word, "allow_other") == 0) {
		options->allow_other = true;
	} else if (strcmp(word, "noallow_other") == 0) {
		options->allow_other = false;
	} else if (g_str_has_prefix(word, "context=")) {
		g_free(options->context);
		options->context = g_strdup(word + strlen("context="));
	} else if (!apply_flag(options, word) &&
		   !g_strv_contains(ignored, word) &&
		   !g_str_has_prefix(word, "x-")) {
		return fail(error, CHARTFS_ERROR_INVALID,
			    "unknown mount option \"%s\"", word);
	}
	return true;
}

bool mount_options_parse(struct mount_options *options, const char *list,
			 GError **error)
{
	g_autoptr(GString) word = g_string_new(NULL);
	bool quoted = false;

	/* An SELinux label may contain commas, and then comes in quotes. */
	for (; *list; list++) {
		if (*list == '"') {
			quoted = !quoted;
		} else if (*list != ',' || quoted) {
			g_string_append_c(word, *list);
		} else {
			if (!apply(options, word->str, error))
				return false;
			g_string_truncate(word, 0);
		}
	}
	if (quoted)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "a quote in the mount options is not closed");
	return apply(options, word->str, error);
}

char *mount_options_format(const struct mount_options *options, bool with_flags)
{
	/* chartfs checks no permissions itself, so the kernel always must. */
	GString *list = g_string_new("default_permissions");

	if (options->allow_other)
		g_string_append(list, ",allow_other");
	if (options->context)
		g_string_append_printf(list, ",context=\"%s\"",
				       options->context);
	for (size_t i = 0; with_flags && i < G_N_ELEMENTS(flags); i++)
		if ((options->flags ^ DEFAULT_FLAGS) & flags[i].bit)
			g_string_append_printf(list, ",%s",
					       options->flags & flags[i].bit
						       ? flags[i].on
						       : flags[i].off);
	return g_string_free(list, false);
}
