#include "fs/handover/successor.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/mountinfo.h"
#include "fs/caller/procfs.h"
#include "fs/handover/packet.h"
#include "fs/handover/proof.h"
#include "fs/handover/socket.h"
#include "fs/mount/mountpoint.h"
#include "fs/mount/namespace.h"
#include "fs/mount/realpath.h"

#include <unistd.h>

#define SUPERVISOR "the supervisor"

void successor_free(struct successor *self)
{
	fd_close(&self->socket);
	fd_close(&self->backing);
	g_strfreev(self->settings);
	g_free(self);
}

static bool shares_namespace(struct packet *offer, const char *kind)
{
	g_autofree char *name = g_strconcat(kind, "-namespace", NULL);
	autofd int fd = packet_take_fd(offer, name);

	return namespace_is_ours(fd, kind);
}

static struct successor *read_offer(const struct mount_entry *entry,
				    GError **error)
{
	g_auto(packet_t) offer = { 0 };
	g_autoptr(GError) reason = NULL;
	autofd int socket = handover_socket_connect(entry->path, entry->device,
						    entry->owner);
	if (socket < 0)
		return fail_null(
			error, CHARTFS_ERROR_UNAVAILABLE,
			"it has no hand-over socket, so it is served by an "
			"earlier release, by \"chartfs run\", from /dev/fd/N, "
			"or with another CHARTFS_RUNTIME_DIR; unmount it and "
			"mount it again");
	if (!packet_receive(socket, SUPERVISOR, "offer", &offer, &reason)) {
		packet_send_outcome(socket, reason);
		g_propagate_error(error, g_steal_pointer(&reason));
		return NULL;
	}

	struct successor *self = g_new(struct successor, 1);
	*self = (struct successor){
		.socket = g_steal_fd(&socket),
		.device = entry->device,
		.owner = entry->owner,
		.settings = packet_get_group(&offer, "setting."),
		.backing = packet_take_fd(&offer, "backing"),
		.same_mounts = shares_namespace(&offer, "mnt"),
		.same_network = shares_namespace(&offer, "net"),
		.same_users = shares_namespace(&offer, "user"),
		.would_end_us = shares_namespace(&offer, "pid") &&
				g_strcmp0(packet_get(&offer, "pid"), "1") == 0,
	};
	return self;
}

static char *own_program(GError **error)
{
	return g_file_read_link("/proc/self/exe", NULL)
		       ?: fail_null(error, CHARTFS_ERROR_IO,
				    "cannot read /proc/self/exe");
}

struct successor *successor_connect(const char *path, GError **error)
{
	g_autoptr(GPtrArray) table = mountinfo_read(error);
	g_autofree char *program = table ? own_program(error) : NULL;
	if (!program)
		return NULL;

	const struct mount_entry *entry = mountinfo_chartfs_at(table, path);
	if (!entry)
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "chartfs is not mounted there");
	if (geteuid() != 0 && geteuid() != entry->owner)
		return fail_null(error, CHARTFS_ERROR_DENIED,
				 "it belongs to user %u", entry->owner);
	if (!realpath_check_outside(path, program, "the program", error))
		return NULL;

	g_autoptr(GError) reason = NULL;
	struct successor *self = read_offer(entry, &reason);
	if (!error_is(reason, CHARTFS_ERROR_UNAVAILABLE)) {
		if (reason)
			g_propagate_error(error, g_steal_pointer(&reason));
		return self;
	}

	/* A mount that is just starting has its socket by the time it answers.
	 */
	if (mountpoint_is_dead(path) || mountpoint_device(path) == 0)
		return fail_null(error, CHARTFS_ERROR_NOT_FOUND,
				 "its server is gone");
	return read_offer(entry, error);
}

bool successor_check(const struct successor *self, GError **error)
{
	if (self->owner != geteuid())
		return fail(error, CHARTFS_ERROR_DENIED,
			    "it belongs to user %u; run this as that user, or "
			    "give no other flag",
			    self->owner);
	if (!self->same_users)
		return fail(error, CHARTFS_ERROR_DENIED,
			    "its supervisor is in another user namespace, "
			    "where user ids mean other users");
	return !self->would_end_us ||
	       fail(error, CHARTFS_ERROR_DENIED,
		    "its supervisor is this container's first process, whose "
		    "exit would end the successor too");
}

static struct packet request_new(const char *kind)
{
	struct packet request = packet_new(kind);
	autofd int proof = proof_open();

	packet_set_fd(&request, "proof", proof);
	return request;
}

bool successor_receive(struct successor *self, struct live_mount *mount,
		       GError **error)
{
	g_auto(packet_t) request = request_new("request");
	autofd int process = procfs_open_pidfd(getpid());

	/* If the supervisor has given up on us, its answer says why. */
	packet_set_fd(&request, "process", process);
	packet_send(self->socket, &request, NULL);
	return live_mount_receive(mount, self->socket, error);
}

bool successor_confirm(struct successor *self, GError **error)
{
	g_auto(packet_t) serving = packet_new("serving");
	g_auto(packet_t) answer = { 0 };
	g_autoptr(GError) reason = NULL;

	/* If the supervisor has died or hangs, only we can keep the mount. */
	packet_send(self->socket, &serving, NULL);
	if (packet_receive(self->socket, SUPERVISOR, "done", &answer,
			   &reason) ||
	    !error_is(reason, CHARTFS_ERROR_DENIED))
		return true;
	g_propagate_error(error, g_steal_pointer(&reason));
	return false;
}

void successor_withdraw(struct successor *self, const GError *reason)
{
	packet_send_outcome(self->socket, reason);
}

void successor_leave(struct successor *self)
{
	packet_send_outcome(self->socket, NULL);
}

bool successor_delegate(struct successor *self, GError **error)
{
	g_auto(packet_t) request = request_new("upgrade");
	g_auto(packet_t) answer = { 0 };
	g_autofree char *program = own_program(error);
	if (!program)
		return false;

	packet_set(&request, "program", program);
	return packet_send(self->socket, &request, error) &&
	       packet_receive(self->socket, SUPERVISOR, "done", &answer, error);
}
