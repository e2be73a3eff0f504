/* chartfs csi: a Kubernetes node driver, which gives pods their mounts. */
#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/mountinfo.h"
#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "cli/csi/directory.h"
#include "cli/csi/driver.h"
#include "cli/csi/namespace_cache.h"
#include "cli/mount/log_options.h"
#include "fs/mount/realpath.h"
#include "fs/server/daemonize.h"
#include "fs/server/signals.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_KUBELET_DIR "/var/lib/kubelet"
#define DEFAULT_STATE_DIR "/run/chartfs-csi"

/* Above the ranges that systemd and kubelet give to containers. */
#define DEFAULT_FIRST_UID 1900000000

struct csi_flags {
	struct options options;
	struct log_options logging;
	char *node;
	char *namespaces;
	char *kubelet_dir;
	char *state_dir;
	char *metrics;
	int first_uid;
};

static void csi_flags_clear(struct csi_flags *flags)
{
	options_clear(&flags->options);
	log_options_clear(&flags->logging);
	g_free(flags->node);
	g_free(flags->namespaces);
	g_free(flags->kubelet_dir);
	g_free(flags->state_dir);
	g_free(flags->metrics);
}

typedef struct csi_flags csi_flags_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(csi_flags_t, csi_flags_clear)

static void parse_flags(struct csi_flags *flags, int argc, char **argv)
{
	const GOptionEntry entries[] = {
		{ "node", 0, 0, G_OPTION_ARG_STRING, &flags->node,
		  "The name of this Kubernetes node", "NAME" },
		{ "namespaces", 0, 0, G_OPTION_ARG_FILENAME, &flags->namespaces,
		  "Serve these, each with an optional =QUOTA", "LIST" },
		{ "kubelet-dir", 0, 0, G_OPTION_ARG_FILENAME,
		  &flags->kubelet_dir, "Instead of " DEFAULT_KUBELET_DIR,
		  "DIR" },
		{ "state-dir", 0, 0, G_OPTION_ARG_FILENAME, &flags->state_dir,
		  "Instead of " DEFAULT_STATE_DIR, "DIR" },
		{ "first-uid", 0, 0, G_OPTION_ARG_INT, &flags->first_uid,
		  "Run workers as users from this id on", "UID" },
		{ "metrics", 0, 0, G_OPTION_ARG_STRING, &flags->metrics,
		  "Serve /metrics and /healthz", "ADDR:PORT" },
		LOG_OPTIONS_ENTRIES(flags->logging),
		G_OPTION_ENTRY_NULL,
	};
	const struct usage usage = {
		.summary =
			"Run the CSI node driver \"" DRIVER_NAME
			"\", which gives a mount to each pod that\n"
			"has an inline volume of it. --node and --namespaces are required.",
		.example =
			"chartfs csi --node worker-1 --namespaces argocd,ci=20G",
		.entries = entries,
	};

	flags->options = options_parse(&usage, argc, argv);
}

static bool check_usage(struct csi_flags *flags, GError **error)
{
	if (!flags->node || !*flags->node || !flags->namespaces)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "expected --node NAME and --namespaces LIST");
	if (flags->first_uid < 1 ||
	    flags->first_uid > INT32_MAX - WORKER_UID_COUNT)
		return fail(error, CHARTFS_ERROR_INVALID,
			    "--first-uid takes a number from 1 to %d",
			    INT32_MAX - WORKER_UID_COUNT);
	return log_options_parse(&flags->logging, error);
}

/* Returns its resolved path. Workers must be able to pass through it. */
static char *prepare_directory(const char *given, GError **error)
{
	g_autofree char *path = realpath_resolve(given, error);
	struct stat st;

	if (!path)
		return NULL;
	if (strpbrk(path, "\"\n"))
		return fail_null(error, CHARTFS_ERROR_INVALID,
				 "%s may hold no quote or line break", path);
	if (g_mkdir_with_parents(path, MODE_PASSABLE) < 0 ||
	    stat(path, &st) < 0 ||
	    (!(st.st_mode & S_IXOTH) && chmod(path, st.st_mode | S_IXOTH) < 0))
		return fail_errno_null(error, "cannot use %s", path);
	return g_steal_pointer(&path);
}

static bool find_paths(struct driver_settings *settings,
		       const struct csi_flags *flags, GError **error)
{
	settings->kubelet_dir = g_canonicalize_filename(
		flags->kubelet_dir ?: DEFAULT_KUBELET_DIR, NULL);
	if (!g_file_test(settings->kubelet_dir, G_FILE_TEST_IS_DIR))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "%s is not a directory; --kubelet-dir takes "
			    "kubelet's --root-dir",
			    settings->kubelet_dir);

	settings->program = g_file_read_link("/proc/self/exe", NULL);
	if (!settings->program)
		return fail(error, CHARTFS_ERROR_IO,
			    "cannot read /proc/self/exe");

	g_autofree char *pods =
		g_build_filename(settings->kubelet_dir, "pods", NULL);
	return (settings->pods_dir = realpath_resolve(pods, error)) &&
	       (settings->state_dir = prepare_directory(
			flags->state_dir ?: DEFAULT_STATE_DIR, error)) &&
	       (settings->cache =
			prepare_directory(flags->options.cache, error));
}

static void check_propagation(const struct driver_settings *settings)
{
	g_autoptr(GPtrArray) table = mountinfo_read(NULL);
	const struct mount_entry *entry =
		mountinfo_containing(table, settings->pods_dir);

	if (entry && !entry->is_shared)
		log_warning("pods will not see their mounts: %s needs "
			    "mountPropagation: Bidirectional",
			    settings->kubelet_dir);
}

int command_csi(int argc, char **argv)
{
	g_auto(csi_flags_t) flags = {
		.logging = { .level = LOG_LEVEL_INFO,
			     .format = LOG_FORMAT_TEXT },
		.first_uid = DEFAULT_FIRST_UID,
	};
	g_auto(driver_settings_t) settings = { 0 };
	g_autoptr(GError) error = NULL;

	daemonize_reserve_streams();
	parse_flags(&flags, argc, argv);
	if (!check_usage(&flags, &error))
		return usage_error("%s", error->message);
	if (!settings_load_config(&settings, flags.options.config, &error))
		return command_failed(error);
	if (!settings_parse_namespaces(&settings, flags.namespaces, &error))
		return usage_error("%s", error->message);
	if (geteuid() != 0) {
		log_error("the driver must run as root, in a privileged pod");
		return EXIT_FAILURE;
	}

	/* Workers read some of what the driver writes. */
	umask(022);
	settings.node = g_strdup(flags.node);
	settings.first_uid = flags.first_uid;
	if (!find_paths(&settings, &flags, &error))
		return command_failed(error);

	autofd int log_fd = log_options_open(&flags.logging, settings.pods_dir,
					     false, &error);
	if (log_fd < 0)
		return command_failed(error);
	log_options_begin(&flags.logging, log_fd);
	check_propagation(&settings);
	signals_block();
	return driver_run(&settings, flags.metrics);
}
