#include "fs/handover/live_mount.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/metrics.h"
#include "base/path.h"
#include "fs/handover/packet.h"
#include "fs/state/state.h"

#include <stddef.h>

static const struct {
	const char *name;
	size_t offset;
} descriptors[] = {
	{ "connection", offsetof(struct live_mount, connection) },
	{ "backing", offsetof(struct live_mount, backing) },
	{ "mark", offsetof(struct live_mount, mark) },
	{ "listener", offsetof(struct live_mount, listener) },
	{ "metrics", offsetof(struct live_mount, metrics) },
	{ "pid-namespace", offsetof(struct live_mount, pid_namespace) },
};

#define DESCRIPTOR(mount, i) G_STRUCT_MEMBER(int, mount, descriptors[i].offset)

struct live_mount live_mount_none(void)
{
	struct live_mount mount = { 0 };

	for (size_t i = 0; i < G_N_ELEMENTS(descriptors); i++)
		DESCRIPTOR(&mount, i) = -1;
	return mount;
}

void live_mount_clear(struct live_mount *mount)
{
	for (size_t i = 0; i < G_N_ELEMENTS(descriptors); i++)
		fd_close(&DESCRIPTOR(mount, i));
	g_clear_pointer(&mount->id, g_free);
	g_clear_pointer(&mount->state, state_free);
}

bool live_mount_send(const struct live_mount *mount, int socket, GError **error)
{
	g_auto(packet_t) packet = packet_new("mount");
	g_auto(GStrv) counters = metrics_save();
	g_autofree char *restarts = g_strdup_printf("%u", mount->restart_count);

	for (size_t i = 0; i < G_N_ELEMENTS(descriptors); i++)
		packet_set_fd(&packet, descriptors[i].name,
			      DESCRIPTOR(mount, i));
	packet_set(&packet, "id", mount->id);
	packet_set(&packet, "restarts", restarts);
	packet_set_group(&packet, "counter.", counters);
	return packet_send(socket, &packet, error) &&
	       state_send(mount->state, socket, error);
}

bool live_mount_receive(struct live_mount *mount, int socket, GError **error)
{
	g_auto(packet_t) packet = { 0 };
	if (!packet_receive(socket, "the supervisor", "mount", &packet, error))
		return false;

	for (size_t i = 0; i < G_N_ELEMENTS(descriptors); i++)
		DESCRIPTOR(mount, i) =
			packet_take_fd(&packet, descriptors[i].name);
	mount->id = g_strdup(packet_get(&packet, "id"));
	mount->restart_count = g_ascii_strtoull(
		packet_get(&packet, "restarts") ?: "0", NULL, 10);
	if (mount->connection < 0 || mount->listener < 0 || !mount->id ||
	    !path_is_name(mount->id))
		return fail(error, CHARTFS_ERROR_CORRUPT,
			    "the supervisor sent only a part of the mount");

	g_auto(GStrv) counters = packet_get_group(&packet, "counter.");
	metrics_restore(counters);
	mount->state = state_receive(socket, error);
	return mount->state != NULL;
}
