#include "cli/helm/real_helm.h"

#include "base/digest.h"
#include "base/log.h"
#include "base/version.h"
#include "cli/common/locations.h"
#include "cli/render/serve.h"

#include <errno.h>
#include <glib.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

/*
 * "DEPTH:POSITION:HASH": how many stand-ins are above, which candidate the last
 * one chose, and for which arguments. A plugin of the real helm may well run
 * "helm" again, so only the same arguments coming back mean a loop; the depth
 * stops a wrapper that changes them each time.
 */
#define TRAIL_VARIABLE "CHARTFS_HELM_TRAIL"
#define MAX_DEPTH 16

struct trail {
	unsigned depth;
	unsigned tried; /* candidates that are known to lead back */
};

/* All that it takes to run the real helm. */
struct launch {
	char **argv;
	char **environment;
};

void real_helm_configure_log(void)
{
	log_configure(g_getenv("CHARTFS_DEBUG") ? LOG_LEVEL_DEBUG
						: LOG_LEVEL_ERROR,
		      LOG_FORMAT_PLAIN);
}

static struct digest_hex hash_arguments(char **argv)
{
	g_autofree char *joined = g_strjoinv("\n", argv + 1);
	struct digest digest = digest_of(joined, strlen(joined));
	struct digest_hex hex = digest_hex(&digest);

	/* Too short to confirm a guess at a password among the arguments. */
	hex.text[4] = '\0';
	return hex;
}

static struct trail read_trail(char **argv)
{
	const char *text = g_getenv(TRAIL_VARIABLE);
	g_auto(GStrv) fields = g_strsplit(text ? text : "", ":", -1);
	struct trail trail = { 0 };

	if (g_strv_length(fields) == 3) {
		trail.depth = g_ascii_strtoull(fields[0], NULL, 10);
		if (strcmp(fields[2], hash_arguments(argv).text) == 0)
			trail.tried = g_ascii_strtoull(fields[1], NULL, 10) + 1;
	}
	return trail;
}

bool real_helm_led_back(char **argv)
{
	return read_trail(argv).tried > 0;
}

static bool is_file(const char *path, const struct stat *file)
{
	struct stat status;

	return path && stat(path, &status) == 0 &&
	       status.st_dev == file->st_dev && status.st_ino == file->st_ino;
}

static bool is_other_program(const char *path)
{
	struct stat other;
	if (stat(path, &other) < 0 || !S_ISREG(other.st_mode) ||
	    access(path, X_OK) < 0)
		return false;

	g_autofree char *chartfs = locations_program("chartfs");
	g_autofree char *standin = locations_program("chartfs-helm");
	return !is_file("/proc/self/exe", &other) &&
	       !is_file(chartfs, &other) && !is_file(standin, &other);
}

static GPtrArray *list_candidates(void)
{
	GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
	const char *name = g_getenv("CHARTFS_HELM");
	if (!name || !name[0])
		name = "helm";
	if (strchr(name, '/')) {
		g_ptr_array_add(paths, g_strdup(name));
		return paths;
	}

	g_auto(GStrv) directories = locations_search_path();
	for (char **directory = directories; *directory; directory++)
		g_ptr_array_add(paths,
				g_build_filename(*directory, name, NULL));
	return paths;
}

static void launch_clear(struct launch *launch)
{
	g_strfreev(launch->argv);
	g_strfreev(launch->environment);
}

typedef struct launch launch_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(launch_t, launch_clear)

/* Returns false if there is no helm. */
static bool launch_prepare(struct launch *launch, char **argv)
{
	struct trail trail = read_trail(argv);
	g_autoptr(GPtrArray) paths = list_candidates();
	unsigned position = trail.tried;

	while (position < paths->len &&
	       !is_other_program(paths->pdata[position]))
		position++;
	if (position >= paths->len || trail.depth >= MAX_DEPTH)
		return false;

	/* helm tells its plugins to call it by argv[0]. */
	launch->argv = g_strdupv(argv);
	g_free(launch->argv[0]);
	launch->argv[0] = g_strdup(paths->pdata[position]);

	g_autofree char *mark =
		g_strdup_printf("%u:%u:%s", trail.depth + 1, position,
				hash_arguments(argv).text);
	launch->environment =
		g_environ_setenv(g_get_environ(), TRAIL_VARIABLE, mark, true);
	return true;
}

static int report_missing(void)
{
	const char *named = g_getenv("CHARTFS_HELM");

	if (named && named[0])
		log_error("CHARTFS_HELM is \"%s\", which is no program, or "
			  "leads back to chartfs-helm",
			  named);
	else
		log_error("this command needs the real helm: put it on PATH, "
			  "or name it in CHARTFS_HELM");
	return EXIT_NOT_FOUND;
}

int real_helm_exec(char **argv)
{
	g_auto(launch_t) launch = { 0 };
	if (!launch_prepare(&launch, argv))
		return report_missing();

	int status;
	fflush(stdout);
	if (render_serve(launch.argv, &status))
		return status;

	/* Unlike execve(), it also runs a script that has no "#!" line. */
	execvpe(launch.argv[0], launch.argv, launch.environment);
	log_error("cannot run %s: %s", launch.argv[0], g_strerror(errno));
	return EXIT_CANNOT_RUN;
}

/* Makes helm exit if the stand-in is killed. */
static void follow_parent(G_GNUC_UNUSED void *data)
{
	prctl(PR_SET_PDEATHSIG, SIGTERM);
}

/* Returns a version such as "v3.19.0", or "" if it is unknown. */
static char *ask_version(void)
{
	char *argv[] = { "helm", "version", "--short", NULL };
	g_auto(launch_t) launch = { 0 };
	char *output = NULL;

	if (!launch_prepare(&launch, argv) ||
	    !g_spawn_sync(NULL, launch.argv, launch.environment,
			  G_SPAWN_STDERR_TO_DEV_NULL, follow_parent, NULL,
			  &output, NULL, NULL, NULL))
		return g_strdup("");
	output[strspn(output, "v0123456789.")] = '\0';
	return output;
}

bool real_helm_predates(const char *release)
{
	static char *version;

	if (!version)
		version = ask_version();
	return version_is_valid(version) &&
	       version_compare(version, release) < 0;
}
