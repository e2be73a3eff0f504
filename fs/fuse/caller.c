#include "fs/fuse/caller.h"

#include "base/fd.h"
#include "base/timing.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CACHE_SIZE 16

struct caller_cache {
	pid_t thread;
	pid_t process;
	enum role role;
	int64_t time;
};

static void *check_proc(void *unused G_GNUC_UNUSED)
{
	g_autofree char *self = g_file_read_link("/proc/self", NULL);

	return GINT_TO_POINTER(self && strtol(self, NULL, 10) == getpid());
}

/* A /proc of another pid namespace would describe strangers. */
static bool proc_is_ours(void)
{
	static GOnce once = G_ONCE_INIT;

	return g_once(&once, check_proc, NULL) != NULL;
}

static enum role role_of(const char *status)
{
	static const char *const renderers[] = { "Name:\thelm\n",
						 "Name:\tkustomize\n",
						 "Name:\tkubectl\n" };

	if (g_str_has_prefix(status, "Name:\tgit\n"))
		return ROLE_GIT;
	for (size_t i = 0; i < G_N_ELEMENTS(renderers); i++)
		if (g_str_has_prefix(status, renderers[i]))
			return ROLE_RENDERER;
	return ROLE_UNKNOWN;
}

static struct caller_cache look_up(pid_t thread, int64_t now)
{
	struct caller_cache cached = { .thread = thread, .time = now };
	char text[256];

	snprintf(text, sizeof(text), "/proc/%d/status", thread);
	autofd int fd = open(text, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof(text) - 1);
	if (size < 0)
		return cached;

	text[size] = '\0';
	const char *group = strstr(text, "\nTgid:");
	if (group)
		cached.process = strtol(group + strlen("\nTgid:"), NULL, 10);
	cached.role = role_of(text);
	return cached;
}

struct caller caller_of(fuse_req_t req)
{
	static _Thread_local struct caller_cache cache[CACHE_SIZE];
	const struct fuse_ctx *context = fuse_req_ctx(req);
	struct caller caller = { .uid = context->uid, .gid = context->gid };

	if (context->pid <= 0 || !proc_is_ours())
		return caller;

	struct caller_cache *last = &cache[context->pid % CACHE_SIZE];
	int64_t now = g_get_monotonic_time();
	if (last->thread != context->pid ||
	    now - last->time > CALLER_CACHE_LIFETIME)
		*last = look_up(context->pid, now);
	caller.process = last->process;
	caller.role = last->role;
	return caller;
}

bool process_may_be_running(pid_t process)
{
	return process == 0 || kill(process, 0) == 0 || errno != ESRCH;
}
