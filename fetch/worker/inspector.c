#include "fetch/worker/inspector.h"

#include "base/config.h"
#include "base/fd.h"
#include "base/limits.h"
#include "base/timing.h"
#include "base/user.h"
#include "fetch/protocol/inspect_call.h"
#include "fetch/protocol/message.h"
#include "fetch/worker/auth/providers.h"
#include "fetch/worker/common/sandbox.h"
#include "fetch/worker/program_kind.h"
#include "fetch/worker/repeatability.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define INSPECTOR_NAME "chartfs-inspect"

/* Follows the opening of the file, for which root may need its capabilities. */
static bool enter_sandbox(void)
{
	return sandbox_drop_privileges(NULL) && sandbox_confine(NULL, NULL);
}

/* Reading a pipe or a device would take the caller's input away from it. */
static int open_regular(int path_fd)
{
	struct stat st;

	if (fstat(path_fd, &st) < 0 || !S_ISREG(st.st_mode))
		return -1;
	return open(fd_path(path_fd).text, O_RDONLY | O_CLOEXEC);
}

/* Enters the sandbox. */
static GBytes *map_file(int fd)
{
	g_autoptr(GMappedFile) file =
		fd >= 0 && enter_sandbox()
			? g_mapped_file_new_from_fd(fd, false, NULL)
			: NULL;

	return file ? g_mapped_file_get_bytes(file) : NULL;
}

static GVariant *examine_program(int executable)
{
	autofd int fd = open(fd_path(executable).text, O_RDONLY | O_CLOEXEC);
	if (fd < 0 && errno == EACCES)
		return g_variant_new_uint32(PROGRAM_UNREADABLE);

	g_autoptr(GBytes) bytes = map_file(fd);
	if (!bytes)
		return NULL;

	g_autoptr(go_buildinfo_t) info = go_buildinfo_parse(bytes);
	return g_variant_new_uint32(program_kind_of(info));
}

static GVariant *examine_config(int fd)
{
	static const struct config none;
	g_autoptr(GBytes) text = map_file(fd);
	if (!text)
		return NULL;

	g_autoptr(config_t) parsed = config_parse("/", text, NULL);
	const struct config *config = parsed ?: &none;
	return g_variant_new(CONFIG_ANSWER_TYPE, config->renders,
			     config->render_ttl, config->render_check,
			     config->max_size);
}

static GVariant *examine_render(int fd)
{
	g_autoptr(GBytes) bytes = map_file(fd);
	if (!bytes)
		return NULL;

	g_autoptr(GVariant) inputs =
		g_variant_ref_sink(g_variant_new_from_bytes(
			G_VARIANT_TYPE(RENDER_INPUTS_TYPE), bytes, false));
	return repeatability_of(inputs);
}

/*
 * The kernel gives up on ".." if anything is renamed or mounted meanwhile,
 * anywhere. The inspector's alarm bounds the retries.
 */
static int find_in_root(int root, const char *path)
{
	struct open_how how = {
		.flags = O_PATH | O_CLOEXEC,
		.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS,
	};

	for (;;) {
		long fd = syscall(SYS_openat2, root, path, &how, sizeof(how));
		if (fd >= 0 || errno != EAGAIN)
			return (int)fd;
	}
}

static GVariant *list_repositories(int root, const char *path)
{
	static const struct limits limits = LIMITS_DEFAULT;
	autofd int found = find_in_root(root, path);
	if (found < 0)
		return errno == ENOENT ? g_variant_new_bytestring_array(NULL, 0)
				       : NULL;

	autofd int fd = open_regular(found);
	if (fd < 0 || !enter_sandbox())
		return NULL;

	g_autoptr(GBytes) text = fd_read_all(fd, limits.manifest_size);
	g_auto(GStrv) list =
		text ? helm_repositories_parse(path, text, &limits, NULL)
		     : NULL;
	return list ? g_variant_new_bytestring_array((const char **)list, -1)
		    : NULL;
}

static GVariant *examine(enum inspection inspection, int fd, const char *path)
{
	switch (inspection) {
	case INSPECT_PROGRAM:
		return examine_program(fd);
	case INSPECT_REPOSITORIES:
		return list_repositories(fd, path);
	case INSPECT_CONFIG:
		return examine_config(fd);
	case INSPECT_RENDER:
		return examine_render(fd);
	}
	return NULL;
}

static bool answer(void)
{
	g_auto(message_t) call = MESSAGE_NEW(MESSAGE_CALL);
	if (message_receive(WORKER_FD, &call) != RECEIVE_OK || !call.body)
		return false;

	unsigned inspection;
	unsigned uid;
	unsigned gid;
	g_autofree char *path = NULL;
	g_variant_get(call.body, INSPECT_CALL_FORMAT, &inspection, &uid, &gid,
		      &path);
	if (!user_become(uid, gid, NULL))
		return false;

	/* A change of user clears this setting, so it comes afterwards. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	GVariant *result = examine(inspection, call.fds[0], path);
	if (!result)
		return false;

	g_autoptr(GVariant) boxed =
		g_variant_ref_sink(g_variant_new_variant(result));
	return send(WORKER_FD, g_variant_get_data(boxed),
		    g_variant_get_size(boxed), MSG_NOSIGNAL) >= 0;
}

void inspector_run(void)
{
	prctl(PR_SET_NAME, INSPECTOR_NAME);

	/* The parent may have died too early for the signal to be sent. */
	alarm(CALLER_READ_TIMEOUT_S);
	_exit(answer() ? EXIT_SUCCESS : EXIT_FAILURE);
}
