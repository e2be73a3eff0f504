#include "cli/mount/log_options.h"

#include "base/error.h"
#include "base/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The next mount renames a default log that is larger than this. */
#define MAX_LOG_SIZE (10 << 20)
#define MAX_NAME_LENGTH 200

/* Sets *out to the position of name in words, whatever its case. */
static bool find_word(const char *const *words, const char *name, unsigned *out)
{
	for (*out = 0; words[*out]; ++*out)
		if (g_ascii_strcasecmp(name, words[*out]) == 0)
			return true;
	return false;
}

bool log_options_parse(struct log_options *logging, GError **error)
{
	const char *level = logging->level_name;
	const char *format = logging->format_name;
	unsigned is_json = false;

	if (level && !find_word(log_level_names, level, &logging->level))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "--log-level takes error, warning, info or debug, "
			    "not \"%s\"",
			    level);
	if (format && !find_word(WORDS("text", "json"), format, &is_json))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "--log-format takes text or json, not \"%s\"",
			    format);
	if (format || logging->file)
		logging->format = is_json ? LOG_FORMAT_JSON : LOG_FORMAT_TEXT;
	return true;
}

void log_options_clear(struct log_options *logging)
{
	g_clear_pointer(&logging->file, g_free);
	g_clear_pointer(&logging->level_name, g_free);
	g_clear_pointer(&logging->format_name, g_free);
}

/* Not in the cache, where the worker could plant a link for root to follow. */
static char *default_file(const char *path)
{
	bool system = geteuid() == 0 && !g_getenv("XDG_STATE_HOME");
	size_t length = strlen(path);
	g_autofree char *name = g_strconcat(
		path + (length > MAX_NAME_LENGTH ? length - MAX_NAME_LENGTH
						 : 1),
		".log", NULL);

	return g_build_filename(system ? "/var/log" : g_get_user_state_dir(),
				"chartfs", g_strdelimit(name, "/", '-'), NULL);
}

static int open_file(const char *file, GError **error)
{
	g_autofree char *directory = g_path_get_dirname(file);
	int fd = -1;

	if (g_mkdir_with_parents(directory, 0755) == 0)
		fd = open(file,
			  O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY | O_CLOEXEC,
			  0640);
	if (fd < 0)
		error_set_errno(error, "cannot open the log %s", file);
	return fd;
}

static int open_default(const char *path, GError **error)
{
	g_autofree char *file = default_file(path);
	g_autofree char *old = g_strconcat(file, ".1", NULL);
	g_autoptr(GError) reason = NULL;
	struct stat st;

	if (stat(file, &st) == 0 && st.st_size > MAX_LOG_SIZE &&
	    rename(file, old) < 0)
		log_warning("cannot set aside the large log %s", file);

	int fd = open_file(file, &reason);
	if (fd >= 0)
		return fd;
	log_warning("%s; give --log-file to keep one", reason->message);
	return open_file("/dev/null", error);
}

int log_options_open(const struct log_options *logging, const char *path,
		     bool background, GError **error)
{
	if (logging->file)
		return open_file(logging->file, error);
	if (background)
		return open_default(path, error);

	int fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
	if (fd < 0)
		error_set_errno(error, "cannot log to standard error");
	return fd;
}

void log_options_begin(const struct log_options *logging, int fd)
{
	dup2(fd, STDERR_FILENO);
	log_configure(logging->level, logging->format);
}
