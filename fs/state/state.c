#include "fs/state/state.h"

#include "base/error.h"
#include "base/fd.h"
#include "fs/state/record_memory.h"

#include <sys/mman.h>
#include <unistd.h>

/*
 * The config's descriptor has an id that no record has. A record would not do:
 * a successor that fails would leave its own config there.
 */
#define CONFIG_ID 1

struct state {
	int memory;
	struct descriptors *descriptors;
};

static struct state *state_without_memory(GError **error)
{
	/* The supervisor may have to hold as many files as the other process.
	 */
	fd_raise_limit();

	const struct state state = { -1, descriptors_new(error) };
	return state.descriptors ? g_memdup2(&state, sizeof(state)) : NULL;
}

struct state *state_new(GError **error)
{
	struct state *state = state_without_memory(error);

	if (state && (state->memory = record_memory_new(error)) < 0)
		g_clear_pointer(&state, state_free);
	return state;
}

void state_free(struct state *state)
{
	fd_close(&state->memory);
	descriptors_free(state->descriptors);
	g_free(state);
}

int state_fd(const struct state *state)
{
	return descriptors_socket(state->descriptors);
}

void state_collect(struct state *state)
{
	descriptors_collect(state->descriptors);
}

bool state_send(struct state *state, int socket, GError **error)
{
	state_collect(state);
	return descriptors_send(state->descriptors, socket, state->memory) ||
	       fail_errno(error, "cannot send the mount's state");
}

static bool receive(struct state *state, int socket, GError **error)
{
	if (!descriptors_receive(state->descriptors, socket, &state->memory))
		return fail_errno(error, "cannot receive the mount's state");

	autofd int config G_GNUC_UNUSED =
		descriptors_take(state->descriptors, CONFIG_ID);
	return record_memory_check(state->memory, error);
}

struct state *state_receive(int socket, GError **error)
{
	struct state *state = state_without_memory(error);

	if (state && !receive(state, socket, error))
		g_clear_pointer(&state, state_free);
	return state;
}

bool state_attach(struct state *state, GError **error)
{
	return record_memory_attach(state->memory, state->descriptors, error);
}

GBytes *state_take_config(struct state *state)
{
	autofd int fd = descriptors_take(state->descriptors, CONFIG_ID);

	return fd < 0 || lseek(fd, 0, SEEK_SET) < 0
		       ? NULL
		       : fd_read_all(fd, G_MAXINT32);
}

void state_keep_config(struct state *state, GBytes *text)
{
	autofd int fd = memfd_create("chartfs-config", MFD_CLOEXEC);

	if (fd < 0 ||
	    !fd_write_all(fd, g_bytes_get_data(text, NULL),
			  g_bytes_get_size(text)) ||
	    !descriptors_keep(state->descriptors, CONFIG_ID, fd))
		descriptors_drop(state->descriptors, CONFIG_ID);
}

void state_end_restore(struct state *state)
{
	record_memory_drop_untaken();
	descriptors_drop_untaken(state->descriptors);
}

void state_freeze(void)
{
	record_memory_freeze();
}

void state_detach(void)
{
	record_memory_detach();
}
