#include "fs/handover/predecessor.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/timing.h"
#include "fetch/client/worker_process.h"
#include "fs/handover/packet.h"
#include "fs/handover/proof.h"
#include "fs/handover/socket.h"
#include "fs/mount/namespace.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SUCCESSOR "the successor"

struct predecessor {
	const struct live_mount *mount;
	const char *path;
	char **settings;

	/* The process that has connected. */
	int peer; /* -1 if there is none */
	int64_t peer_deadline;
	int peer_pidfd; /* once it has asked for the mount */

	/* The successor that "chartfs upgrade" has had us start. */
	int requester; /* that command, which awaits the outcome; or -1 */
	pid_t child;
	int64_t child_deadline;
	GError *child_failure; /* the latest successor's, or NULL */
};

struct predecessor *predecessor_new(const struct live_mount *mount,
				    const char *path, char **settings)
{
	struct predecessor *self = g_new(struct predecessor, 1);

	*self = (struct predecessor){
		.mount = mount,
		.path = path,
		.settings = settings,
		.peer = -1,
		.peer_pidfd = -1,
		.requester = -1,
	};
	return self;
}

void predecessor_free(struct predecessor *self)
{
	fd_close(&self->peer);
	fd_close(&self->peer_pidfd);
	fd_close(&self->requester);
	g_clear_error(&self->child_failure);
	g_free(self);
}

int predecessor_fd(const struct predecessor *self)
{
	return self->peer >= 0 ? self->peer : self->mount->listener;
}

static bool is_readable(int fd)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 0) > 0;
}

bool predecessor_is_busy(const struct predecessor *self)
{
	return self->peer >= 0 || self->child != 0 ||
	       is_readable(self->mount->listener);
}

pid_t predecessor_started_child(const struct predecessor *self)
{
	return self->child;
}

static int64_t next_deadline(void)
{
	return g_get_monotonic_time() + SECONDS(HANDOVER_TIMEOUT_S);
}

static void log_failure(const struct predecessor *self, const GError *reason)
{
	log_error("keeping %s, since the takeover failed: %s", self->path,
		  reason->message);
}

static void drop_peer(struct predecessor *self, const GError *reason)
{
	log_failure(self, reason);
	g_clear_error(&self->child_failure);
	self->child_failure = g_error_copy(reason);
	fd_close(&self->peer);
	fd_close(&self->peer_pidfd);
}

void predecessor_refuse(struct predecessor *self, const GError *reason)
{
	packet_send_outcome(self->peer, reason);
	drop_peer(self, reason);
}

static void offer_namespace(struct packet *offer, const char *kind)
{
	g_autofree char *name = g_strconcat(kind, "-namespace", NULL);
	autofd int fd = namespace_open(kind);

	packet_set_fd(offer, name, fd);
}

static void greet(struct predecessor *self)
{
	self->peer = handover_socket_accept(self->mount->listener);
	if (self->peer < 0)
		return;

	g_auto(packet_t) offer = packet_new("offer");
	g_autofree char *pid = g_strdup_printf("%d", getpid());
	packet_set(&offer, "pid", pid);
	packet_set_group(&offer, "setting.", self->settings);
	packet_set_fd(&offer, "backing", self->mount->backing);
	offer_namespace(&offer, "user");
	offer_namespace(&offer, "mnt");
	offer_namespace(&offer, "net");
	offer_namespace(&offer, "pid");

	g_autoptr(GError) error = NULL;
	self->peer_deadline = next_deadline();
	if (!packet_send(self->peer, &offer, &error))
		drop_peer(self, error);
}

/* The child has this process's user, environment, namespaces and cgroup. */
static bool start_child(struct predecessor *self, const char *program,
			GError **error)
{
	const char *command[] = { program, "mount",    "--successor",
				  "--",	   self->path, NULL };
	g_autoptr(GError) reason = NULL;

	if (self->child)
		return fail(error, CHARTFS_ERROR_DENIED,
			    "another upgrade is under way");
	if (!program || !g_path_is_absolute(program))
		return fail(error, CHARTFS_ERROR_INVALID,
			    "no program was named");
	if (!g_spawn_async("/", (char **)command, NULL,
			   G_SPAWN_DO_NOT_REAP_CHILD, NULL, NULL, &self->child,
			   &reason))
		return fail(error, CHARTFS_ERROR_IO, "%s", reason->message);

	g_clear_error(&self->child_failure);
	self->child_deadline = next_deadline();
	self->requester = g_steal_fd(&self->peer);
	return true;
}

/* Sets *wants_mount, or starts a successor. */
static bool take_request(struct predecessor *self, bool *wants_mount,
			 GError **error)
{
	g_auto(packet_t) request = { 0 };
	if (!packet_receive(self->peer, SUCCESSOR, NULL, &request, error))
		return false;

	if (packet_is(&request, "done")) {
		fd_close(&self->peer);
		return true;
	}

	autofd int proof = packet_take_fd(&request, "proof");
	if (!proof_is_valid(proof))
		return fail(error, CHARTFS_ERROR_DENIED,
			    SUCCESSOR " is confined, or cannot write to /proc");
	if (packet_is(&request, "upgrade"))
		return start_child(self, packet_get(&request, "program"),
				   error);
	if (!packet_is(&request, "request"))
		return fail(error, CHARTFS_ERROR_CORRUPT,
			    SUCCESSOR " sent an unknown request");

	/* Root must not serve a mount whose settings another user chose. */
	if (handover_socket_peer(self->peer) != geteuid())
		return fail(error, CHARTFS_ERROR_DENIED,
			    SUCCESSOR " must run as user %u", geteuid());

	/* If another successor came first, our child takes over from it. */
	self->peer_pidfd = packet_take_fd(&request, "process");
	*wants_mount = true;
	return true;
}

static GError *timeout_error(void)
{
	return g_error_new(CHARTFS_ERROR, CHARTFS_ERROR_TIMEOUT,
			   SUCCESSOR " was not ready within %d seconds",
			   HANDOVER_TIMEOUT_S);
}

bool predecessor_advance(struct predecessor *self)
{
	int64_t now = g_get_monotonic_time();
	g_autoptr(GError) error = NULL;
	bool wants_mount = false;

	if (self->peer < 0 && is_readable(self->mount->listener))
		greet(self);
	else if (self->peer >= 0 && is_readable(self->peer))
		take_request(self, &wants_mount, &error);
	else if (self->peer >= 0 && now > self->peer_deadline)
		error = timeout_error();
	if (error)
		predecessor_refuse(self, error);

	if (self->child && self->peer < 0 && now > self->child_deadline) {
		if (!self->child_failure) {
			self->child_failure = timeout_error();
			log_failure(self, self->child_failure);
		}
		kill(self->child, SIGKILL);
	}
	return wants_mount;
}

void predecessor_note_exit(struct predecessor *self, pid_t child, int status)
{
	if (child != self->child)
		return;

	/* Its last packet says why it failed. */
	if (self->peer >= 0 && self->peer_pidfd < 0 &&
	    is_readable(self->peer) && predecessor_advance(self))
		fd_close(&self->peer);
	if (!self->child_failure) {
		g_autofree char *cause = worker_process_describe_exit(status);
		error_set(&self->child_failure, CHARTFS_ERROR_UNAVAILABLE,
			  SUCCESSOR " %s", cause);
		log_failure(self, self->child_failure);
	}
	packet_send_outcome(self->requester, self->child_failure);
	fd_close(&self->requester);
	self->child = 0;
}

static bool await_hangup(int socket, int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = socket }, 1, timeout_ms) > 0;
}

/*
 * Two filesystem processes must never serve at once. The successor's inherits
 * the socket, so the hangup shows that both of its processes have ended.
 */
static void end_successor(const struct predecessor *self, const GError *reason)
{
	/* One that has answered is on its way out, and has yet to say why. */
	if (!error_is(reason, CHARTFS_ERROR_TIMEOUT) &&
	    await_hangup(self->peer, STOP_TIMEOUT_MS))
		return;

	syscall(SYS_pidfd_send_signal, self->peer_pidfd, SIGKILL, NULL, 0);
	if (await_hangup(self->peer, STOP_TIMEOUT_MS))
		return;

	log_error("cannot kill the successor; the mount waits until it ends");
	while (!await_hangup(self->peer, -1))
		continue;
}

bool predecessor_give(struct predecessor *self)
{
	g_auto(packet_t) answer = { 0 };
	g_autoptr(GError) error = NULL;

	if (live_mount_send(self->mount, self->peer, &error) &&
	    packet_receive(self->peer, SUCCESSOR, "serving", &answer, &error)) {
		packet_send_outcome(self->peer, NULL);
		packet_send_outcome(self->requester, NULL);
		return true;
	}

	packet_send_outcome(self->peer, error);
	end_successor(self, error);
	drop_peer(self, error);
	return false;
}
