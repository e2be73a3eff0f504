/* chartfs doctor: whether chartfs can work here, and what to do if not. */
#include "base/error.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/mountinfo.h"
#include "cli/common/commands.h"
#include "cli/common/options.h"
#include "cli/common/table.h"
#include "cli/mount/blindness.h"
#include "cli/mount/findings.h"
#include "cli/mount/online.h"
#include "fetch/protocol/advice.h"
#include "fetch/protocol/landlock_abi.h"
#include "fs/mount/health.h"
#include "fs/mount/realpath.h"
#include "fs/server/status_socket.h"
#include "index/cache.h"
#include "index/fallback_records.h"
#include "index/temp_file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <linux/magic.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#define FUSE_DEVICE "/dev/fuse"
#define WITHOUT_FUSE "; chartfs-helm and \"chartfs vendor\" need no mount"
#define LITTLE_SPACE (256 << 20)

/* Whether the first helm on PATH is a link to one of our programs. */
static bool helm_is_stand_in(void)
{
	g_autofree char *helm = g_find_program_in_path("helm");
	g_autofree char *target = helm ? realpath_resolve(helm, NULL) : NULL;

	return target && (g_str_has_suffix(target, "/chartfs-helm") ||
			  g_str_has_suffix(target, "/chartfs"));
}

/* Reports what prevents mounting. That is no fault if the stand-in is in use.
 */
G_GNUC_PRINTF(4, 5)
static void found_obstacle(struct report *report, enum severity severity,
			   const char *fix, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *message = g_strdup_vprintf(format, args);
	va_end(args);

	if (helm_is_stand_in())
		found_ok(report, "not needed, as helm is the stand-in: %s",
			 message);
	else
		findings_add(report, severity, fix, "%s", message);
}

static void check_fuse(struct report *report)
{
	autofd int fd = open(FUSE_DEVICE, O_RDWR | O_CLOEXEC);
	if (fd >= 0) {
		found_ok(report, FUSE_DEVICE " opens");
		return;
	}

	const char *fix = "run \"modprobe fuse\"; in a container, pass "
			  "--device " FUSE_DEVICE WITHOUT_FUSE;
	if (errno == EACCES)
		fix = "have root give it the usual mode with \"chmod "
		      "666 " FUSE_DEVICE "\"" WITHOUT_FUSE;
	else if (errno == EPERM)
		fix = "the container's device rules forbid it: pass "
		      "--device " FUSE_DEVICE
		      ", or make it privileged" WITHOUT_FUSE;
	found_obstacle(report, SEVERITY_ERROR, fix,
		       "cannot open " FUSE_DEVICE ": %s", g_strerror(errno));
}

static bool is_admin(void)
{
	struct __user_cap_header_struct header = {
		.version = _LINUX_CAPABILITY_VERSION_3,
	};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return syscall(SYS_capget, &header, sets) == 0 &&
	       sets[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective &
		       CAP_TO_MASK(CAP_SYS_ADMIN);
}

static bool is_setuid_root(const char *path)
{
	struct stat st;

	return stat(path, &st) == 0 && st.st_uid == 0 && st.st_mode & S_ISUID;
}

static void check_privileges(struct report *report)
{
	g_autofree char *helper = g_find_program_in_path("fusermount3");

	if (is_admin())
		found_ok(report, "CAP_SYS_ADMIN allows mounting");
	else if (prctl(PR_CAPBSET_READ, CAP_SYS_ADMIN) == 0)
		found_obstacle(report, SEVERITY_ERROR,
			       "give the container CAP_SYS_ADMIN, or use "
			       "\"chartfs run\"" WITHOUT_FUSE,
			       "nothing started here can gain CAP_SYS_ADMIN");
	else if (!helper)
		found_obstacle(report, SEVERITY_ERROR,
			       "install the fuse3 package" WITHOUT_FUSE,
			       "fusermount3 is not on PATH");
	else if (!is_setuid_root(helper))
		found_obstacle(report, SEVERITY_ERROR,
			       "reinstall the fuse3 package" WITHOUT_FUSE,
			       "%s is not setuid root", helper);
	else if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
		found_obstacle(report, SEVERITY_ERROR,
			       "turn off NoNewPrivileges, or use \"chartfs "
			       "run\"" WITHOUT_FUSE,
			       "no_new_privs keeps %s from mounting", helper);
	else
		found_ok(report, "%s allows mounting", helper);
}

/* Returns 0 or an errno. */
static int try_namespaces(void)
{
	pid_t child = fork();
	if (child < 0)
		return errno;
	/* AppArmor may allow a user namespace but no mount namespace. */
	if (child == 0)
		_exit(unshare(CLONE_NEWUSER) || unshare(CLONE_NEWNS) ? errno
								     : 0);

	int status;
	if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
		return errno;
	return WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
}

static void check_namespaces(struct report *report)
{
	int reason = try_namespaces();

	if (reason == 0)
		found_ok(report, "\"chartfs run\" can have a private mount");
	else
		found_obstacle(
			report, SEVERITY_WARNING,
			"allow user namespaces (the sysctls "
			"user.max_user_namespaces and "
			"kernel.apparmor_restrict_unprivileged_userns, "
			"or the container's seccomp profile)",
			"\"chartfs run\" cannot have a private mount: %s",
			g_strerror(reason));
}

static void check_sandbox(struct report *report)
{
	long version = syscall(SYS_landlock_create_ruleset, NULL, 0,
			       LANDLOCK_CREATE_RULESET_VERSION);
	const char *fix =
		"use Linux 5.19 or later, with \"landlock\" among the lsm= boot parameters";

	if (version >= ABI_WITH_TRUNCATE)
		found_ok(report, "Landlock (ABI %ld) confines the worker",
			 version);
	else if (version >= ABI_WITH_REFER)
		found_warning(
			report, "use Linux 6.2 or later",
			"Landlock (ABI %ld) confines the worker, except that it can truncate files outside the cache",
			version);
	else if (version > 0)
		found_warning(
			report, fix,
			"Landlock (ABI %ld) is too old, so the worker can write outside the cache",
			version);
	else
		found_warning(report, fix,
			      "without Landlock, the worker can write outside "
			      "the cache");
}

static void check_secret(struct report *report, const struct named_file *file)
{
	struct stat st;
	if (!file->path || stat(file->path, &st) < 0 || !(st.st_mode & S_IROTH))
		return;

	g_autofree char *quoted = g_shell_quote(file->path);
	g_autofree char *fix = g_strdup_printf("run \"chmod o-r %s\"", quoted);
	found_warning(report, fix, "%s: every user may read %s", file->where,
		      file->path);
}

static void check_source(struct report *report,
			 const struct source_config *source)
{
	check_secret(report, &source->password);
	check_secret(report, &source->token);
	check_secret(report, &source->key);
	check_secret(report, &source->ssh_key);
	if (source->insecure)
		found_warning(report,
			      "name the server's authority with ca-file, and "
			      "turn verification back on",
			      "the certificate of %s is not verified",
			      source->url);
}

static void check_verifier(struct report *report, const struct named_file *key,
			   const char *program)
{
	g_autofree char *path = g_find_program_in_path(program);

	if (key->path && !path)
		found_error(report, "install it on chartfs's PATH",
			    "%s: that key needs %s, which is not installed",
			    key->where, program);
}

static void check_config(struct report *report)
{
	g_autoptr(GError) error = NULL;
	g_autoptr(config_t) config =
		config_load(report->options->config, &error);
	if (!config) {
		found_error(report,
			    "correct the file; \"man chartfs.conf\" describes "
			    "every key",
			    "%s", error->message);
		return;
	}

	if (config->path)
		found_ok(report, "%s is valid", config->path);
	else
		found_ok(report, "there is no file; the defaults apply");
	if (config->offline)
		found_warning(report, "remove \"offline\" from [cache]",
			      "offline: only what is cached can be served");
	for (unsigned i = 0; i < config->sources->len; i++) {
		const struct source_config *source = config->sources->pdata[i];

		check_source(report, source);
		check_verifier(report, &source->keyring, "gpgv");
		check_verifier(report, &source->cosign_key, "cosign");
	}
}

static bool is_remote(const struct statfs *filesystem)
{
	switch ((uint32_t)filesystem->f_type) {
	case NFS_SUPER_MAGIC:
	case CIFS_SUPER_MAGIC:
	case SMB2_SUPER_MAGIC:
	case CEPH_SUPER_MAGIC:
	case V9FS_MAGIC:
		return true;
	default:
		return false;
	}
}

static void check_cache_volume(struct report *report, const char *path)
{
	struct statfs filesystem;
	if (statfs(path, &filesystem) < 0)
		return;

	uint64_t space = (uint64_t)filesystem.f_bavail * filesystem.f_bsize;
	g_autofree char *size = table_size(space);
	if (space < LITTLE_SPACE)
		found_warning(report,
			      "make room, or lower max-size and run \"chartfs "
			      "gc\"",
			      "%s has only %s free", path, size);
	else
		found_ok(report, "%s is writable, with %s free", path, size);

	if (is_remote(&filesystem))
		found_warning(report,
			      "keep the cache on a local disk, and share "
			      "between machines with \"shared\" in [cache]",
			      "%s is on a network filesystem, where its locks "
			      "may not hold",
			      path);
}

static bool write_to_cache(const char *path, GError **error)
{
	g_autoptr(cache_t) cache = cache_open(path, error);
	if (!cache)
		return false;

	g_autoptr(temp_file_t) temp = temp_file_new(cache, error);
	return temp && temp_file_write(temp, "\n", 1, error);
}

/* Looks only at the mount table, as the mount in question may be stuck. */
static bool is_under_mount(const char *path)
{
	g_autoptr(GPtrArray) table = mountinfo_read(NULL);
	g_autofree char *resolved = realpath_resolve(path, NULL);
	const struct mount_entry *entry =
		table && resolved ? mountinfo_containing(table, resolved)
				  : NULL;

	return entry && mount_entry_is_chartfs(entry);
}

static void check_cache(struct report *report)
{
	const char *path = report->options->cache;
	g_autoptr(GError) error = NULL;

	if (is_under_mount(path))
		found_error(report, "choose a --cache outside the mount",
			    "%s lies under a chartfs mount", path);
	else if (write_to_cache(path, &error))
		check_cache_volume(report, path);
	else if (error_is(error, CHARTFS_ERROR_IO))
		found_error(report,
			    "give this user a directory with free space that "
			    "it can write to, and name it with --cache",
			    "%s", error->message);
	else
		found_error(report,
			    "upgrade chartfs, or name another directory with "
			    "--cache",
			    "%s", error->message);
}

static void check_mount(struct report *report, const char *path)
{
	g_autoptr(GError) error = NULL;

	if (health_check(path, &error)) {
		found_ok(report, "%s answers", path);
		return;
	}
	/* It is another user's, or was unmounted after we read the table. */
	if (error_is(error, CHARTFS_ERROR_DENIED) ||
	    error_is(error, CHARTFS_ERROR_NOT_FOUND)) {
		found_ok(report, "not checked: %s", error->message);
		return;
	}

	g_autofree char *quoted = g_shell_quote(path);
	g_autofree char *fix = g_strdup_printf(
		"%srun \"chartfs unmount %s\" and mount it again",
		error_is(error, CHARTFS_ERROR_TIMEOUT)
			? "kill the process that serves it, then "
			: "",
		quoted);
	found_error(report, fix, "%s", error->message);
}

static void check_mounts(struct report *report)
{
	g_autoptr(GError) error = NULL;
	g_autoptr(GPtrArray) table = mountinfo_read(&error);
	if (!table) {
		found_error(report, "mount /proc", "%s", error->message);
		return;
	}

	bool any = false;
	for (unsigned i = 0; i < table->len; i++) {
		const struct mount_entry *entry = table->pdata[i];
		if (mountinfo_chartfs_at(table, entry->path) != entry)
			continue;
		check_mount(report, entry->path);
		any = true;
	}
	if (!any)
		found_ok(report, "nothing is mounted");
}

static void check_visibility(struct report *report, json_t *mount)
{
	g_autofree char *description = blindness_describe(mount);
	if (!description) {
		found_ok(report, "%s can identify its callers",
			 json_member_text(mount, "path") ?: "a private mount");
		return;
	}

	g_autofree char *costs = g_strjoinv("; ", (char **)blindness_costs);
	g_autofree char *fix = g_strconcat(
		"builds work as it is, except that ", costs,
		". To lift these limits, run chartfs in its callers' pid "
		"namespace (in a pod, shareProcessNamespace) with that "
		"namespace's /proc, and let each caller read its own executable",
		NULL);
	found_warning(report, fix, "%s", description);
}

/* Mounts that do not answer are left to check_mounts(). */
static void check_callers(struct report *report)
{
	json_auto_t *mounts =
		status_socket_ask_all(report->options->cache, NULL);
	size_t i;
	json_t *mount;

	json_array_foreach(mounts, i, mount)
		if (json_object_get(mount, "callers"))
			check_visibility(report, mount);
}

/* The build tools hide these warnings unless a build fails. */
static void check_fallbacks(struct report *report)
{
	const char *path = report->options->cache;
	g_autoptr(cache_t) cache =
		is_under_mount(path) ? NULL : cache_open(path, NULL);
	if (!cache)
		return;

	g_autoptr(GPtrArray) records = fallback_records_list(cache);
	for (unsigned i = 0; i < records->len; i++) {
		const struct fallback_record *record = records->pdata[i];
		g_autofree char *age = table_age(record->latest);
		g_autofree char *failure =
			advice_failure(record->source, record->step);

		found_warning(report, record->fix,
			      "%s last fell back %s, since %s: %s",
			      record->program, age, failure, record->message);
	}
	if (records->len == 0)
		found_ok(report, "neither chartfs-helm nor git-remote-chartfs "
				 "keeps falling back");
}

static void check_sources(struct report *report)
{
	/* No fetch can start without a valid configuration. */
	if (report->worst != SEVERITY_ERROR)
		online_check(report);
}

struct check {
	const char *name; /* NULL after the last */
	void (*run)(struct report *report);
};

static const struct check local_checks[] = {
	{ "fuse", check_fuse },
	{ "privileges", check_privileges },
	{ "namespaces", check_namespaces },
	{ "sandbox", check_sandbox },
	{ "config", check_config },
	{ "cache", check_cache },
	{ "mounts", check_mounts },
	{ "callers", check_callers },
	{ "fallbacks", check_fallbacks },
	{ NULL, NULL },
};

static const struct check online_checks[] = {
	{ "config", check_config },
	{ "source", check_sources },
	{ NULL, NULL },
};

int command_doctor(int argc, char **argv)
{
	gboolean online = false;
	const struct usage usage = {
		.operands = "[--online [PATH...]]",
		.summary = "Check FUSE, privileges, the configuration, the "
			   "cache and every mount, and say\nhow to fix each "
			   "finding. Exits with 1 on an error, but not on a "
			   "warning.",
		.example = "chartfs doctor --online overlays/production",
		.entries = ONE_FLAG("online", 0, &online,
				    "Instead, fetch from each source that PATH "
				    "declares"),
		.max_operands = -1,
		.reports = true,
	};
	g_auto(options_t) options = options_parse(&usage, argc, argv);

	if (online)
		options_default_to_here(&options);
	if (!online && options.operands[0])
		return usage_error(
			"unexpected argument \"%s\" without --online",
			options.operands[0]);

	struct report report = findings_begin(&options);
	for (const struct check *check = online ? online_checks : local_checks;
	     check->name; check++) {
		report.check = check->name;
		check->run(&report);
	}
	return findings_end(&report);
}
